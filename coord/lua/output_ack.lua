-- Drops the chunks of streamed output that Kafka has, and lets a waiting worker go on.
--
-- Arguments: the job, and the seq of its latest published chunk.

local key = P .. 'job:' .. ARGV[3]
local chunks, state, session = unpack(call('HMGET', key, 'chunks', 'state', 'session'))
if not chunks then
  return 0
end
local unpublished = chunks - ARGV[4] - 1
if unpublished > 0 then
  call('LTRIM', P .. 'output:' .. ARGV[3], -unpublished, -1)
else
  call('DEL', P .. 'output:' .. ARGV[3])
end
if call('HDEL', key, 'blocked') == 1 and state == 'running' then
  wake(call('HGET', P .. 'session:' .. session, 'worker'), 'o', session)
end
return 1
