-- Appends to the logs of many turns and publishes what it appended. turn_log.py gives the format.
-- KEYS: each turn's log, and then the flag of each turn that is to be checked in full.
-- ARGV: the command that publishes; the logs' lifetime in seconds; a MessagePack list that has, for each
-- turn, [last sequence, entries] or, for a full check, [last sequence, entries, epoch].
-- Returns pairs of a place in that list and a verdict, for the turns that need one.
local call, publish = redis.call, ARGV[1]
local batches = cmsgpack.unpack(ARGV[3])
local last_flag = #batches
local verdicts = {}

local function refusal(log, flag, epoch, sequence)
  local last = call('LINDEX', log, -1)
  local log_epoch = last and tonumber(string.match(last, '%d+')) or 0
  if flag == 'erased' or log_epoch > epoch then
    return 'fenced'
  elseif log_epoch < epoch then
    return sequence > 0 and 'lost'
  end
  return call('LLEN', log) ~= sequence and 'lost'
end

-- This runs for every speaking turn in every flush, so the log's new length is its only check.
local function append(log, entries, length)
  for place = 1, #entries do
    length = length + 1
    local found = call(length == 1 and 'RPUSH' or 'RPUSHX', log, entries[place])
    if found ~= length then
      call('RPOP', log)
      return 'lost'
    end
    call(publish, log, entries[place])
  end
end

for place = 1, #batches do
  local log, batch = KEYS[place], batches[place]
  local sequence, entries, epoch = batch[1], batch[2], batch[3]
  local verdict

  if epoch then
    last_flag = last_flag + 1
    local flag = call('GET', KEYS[last_flag])
    verdict = refusal(log, flag, epoch, sequence)
    if not verdict then
      if sequence == 0 and #entries > 0 then
        -- A later epoch begins with a reset, so nothing before it is needed.
        call('UNLINK', log)
      end
      append(log, entries, sequence)
      call('EXPIRE', log, ARGV[2])
      verdict = flag and 'abort'
    end
  else
    verdict = append(log, entries, sequence)
  end

  if verdict then
    verdicts[#verdicts + 1] = { place - 1, verdict }
  end
end

return verdicts
