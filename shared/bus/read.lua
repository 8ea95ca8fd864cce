-- Gives a page of a turn's log: after the reader's position or, if the log has a later epoch, from its start.
-- KEYS: the log. ARGV: the reader's epoch and sequence, and the size of a page.
local head = redis.call('LINDEX', KEYS[1], 0)
local log_epoch = head and tonumber(string.match(head, '%d+')) or 0
local epoch = tonumber(ARGV[1])
if log_epoch < epoch then
  return {}
end
local first = log_epoch == epoch and tonumber(ARGV[2]) or 0
return redis.call('LRANGE', KEYS[1], first, first + ARGV[3] - 1)
