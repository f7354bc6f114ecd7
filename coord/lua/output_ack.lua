-- Drops the chunks of streamed output up to args.seq, which Kafka has, and wakes a blocked worker.

local chunks, state, session = hmget(keys.job .. args.job, 'chunks', 'state', 'session')
if not chunks then
  return {}
end
local unpublished = chunks - args.seq - 1
if unpublished > 0 then
  call('LTRIM', keys.output .. args.job, -unpublished, -1)
else
  call('DEL', keys.output .. args.job)
end
if call('HDEL', keys.job .. args.job, 'blocked') == 1 and state == 'running' then
  require('notify').wake_owner('output', session, args.job)
end
return {}
