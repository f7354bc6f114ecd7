-- Adds a chunk of a running job's streamed output, which stays in Redis until Kafka has it. The
-- verdict "full" is backpressure: the worker must wait until output_ack.lua wakes it.

local WINDOW = 16
local job, refusal = require('fence').running_job()
if not job then
  return refusal
end

local key = keys.job .. job
-- Identifies the chunk if the script is sent again. Each owner counts chunks from zero.
local chunk_id = args.fence .. ' ' .. args.seq .. ' ' .. args.number
local last, only = hmget(key, 'last_chunk', 'waiter')
if last ~= chunk_id then
  call('RPUSH', keys.output .. job, args.chunk)
  call('HSET', key, 'last_chunk', chunk_id)
  local seq = call('HINCRBY', key, 'chunks', 1) - 1
  for _, waiter in ipairs(require('outcomes').waiters(job, only)) do
    local ticket, scheduler = waiter:match('^result (%d+) (.*)$')
    if ticket then
      require('notify').scheduler(scheduler, 'output', ticket, args.chunk, seq)
    end
  end
end
if call('LLEN', keys.output .. job) < WINDOW then
  return {}
end
call('HSET', key, 'blocked', 1)
return { verdict = 'full' }
