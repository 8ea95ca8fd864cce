-- Closes a turn's log to earlier attempts and returns its entries, in one step: no reader can be sent more.
-- KEYS: the log. ARGV: the new attempt's marker entry, and the log's lifetime in seconds.
-- The marker changes the log's length and its last epoch, and append.lua checks one or the other.
local entries = redis.call('LRANGE', KEYS[1], 0, -1)
local last_epoch = #entries > 0 and tonumber(string.match(entries[#entries], '%d+')) or 0
if last_epoch < tonumber(string.match(ARGV[1], '%d+')) then
  redis.call('RPUSH', KEYS[1], ARGV[1])
  redis.call('EXPIRE', KEYS[1], ARGV[2])
end
return entries
