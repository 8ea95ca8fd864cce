-- Appends to the logs of many turns and publishes what it appended. turn_log.py gives the format.
-- ARGV: the logs' lifetime in seconds; a MessagePack list of [channel, epoch, last sequence, events].
-- Returns pairs of a place in that list and a verdict, for the turns that need one.
local verdicts = {}

for place, batch in ipairs(cmsgpack.unpack(ARGV[2])) do
  local channel, epoch, sequence, events = batch[1], batch[2], batch[3], batch[4]
  local log = channel .. ':log'
  local top = redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1]
  local top_id = top and top[1] or '0-0'
  local flag = redis.call('GET', channel .. ':flag')
  local verdict

  if flag == 'erased' then
    verdict = 'fenced'
  elseif top_id ~= epoch .. '-' .. sequence then
    local top_epoch = tonumber(string.match(top_id, '%d+'))
    if top_epoch > epoch then
      verdict = 'fenced'
    elseif sequence > 0 or top_epoch == epoch then
      verdict = 'lost'
    elseif #events > 0 then
      -- A later epoch begins with a reset, so nothing before it is needed.
      redis.call('DEL', log)
    end
  end

  if not verdict then
    for offset, event in ipairs(events) do
      local id = epoch .. '-' .. (sequence + offset)
      redis.call('XADD', log, id, 'e', event)
      redis.call('PUBLISH', channel, id .. ' ' .. event)
    end
    redis.call('EXPIRE', log, ARGV[1])
    if flag then
      verdict = 'abort'
    end
  end

  if verdict then
    verdicts[#verdicts + 1] = { place - 1, verdict }
  end
end

return verdicts
