-- Adds a chunk of a running job's streamed output. It stays in Redis until Kafka has it.
--
-- Arguments: the session, fence and job number; the worker's count of this job's chunks; the chunk.
-- Reply: "more"; "full" if the worker must wait to be woken; or "fenced" or "over".

local WINDOW = 16
local job, refusal = running_job(ARGV[3], ARGV[4], ARGV[5])
if not job then
  return refusal
end

local key = P .. 'job:' .. job
-- Identifies the chunk if the script is sent again. Each owner counts chunks from zero.
local mark = table.concat({ ARGV[4], ARGV[5], ARGV[6] }, ' ')
local last, only = unpack(call('HMGET', key, 'last_chunk', 'waiter'))
if last ~= mark then
  call('RPUSH', P .. 'output:' .. job, ARGV[7])
  call('HSET', key, 'last_chunk', mark)
  local seq = call('HINCRBY', key, 'chunks', 1) - 1
  for _, waiter in ipairs(waiters_of(job, only)) do
    local ticket, scheduler = waiter:match('^result (%d+) (.*)$')
    if ticket then
      tell(scheduler, 'output', ticket, ARGV[7], seq)
    end
  end
end
if call('LLEN', P .. 'output:' .. job) < WINDOW then
  return 'more'
end
call('HSET', key, 'blocked', 1)
return 'full'
