-- Cancels a session's jobs, and queues a `session` job of the operator's own behind them. No record
-- in Kafka holds that job, and nobody waits for it: the caller runs this again to see how it stands.
--
-- Arguments: the session, and the id, op and body of that job.
-- Reply: as for cli/console.h. The first has `known` and `cancelled`, and the last `outcome`.

local session, op, body = ARGV[3], ARGV[5], ARGV[6]
local key, job = P .. 'session:' .. session, tenant_of(session) .. ':' .. ARGV[4]
local record = P .. 'job:' .. job
if unsettled() then
  return unsettled()
end

local state, outcome, size = unpack(call('HMGET', record, 'state', 'outcome', 'size'))
if state == 'running' and size == '0' then -- a worker has announced it, and no scheduler has its body
  call('HSET', record, 'body', body, 'size', #body)
  wake(call('HGET', key, 'worker'), 'a', session)
end
if state then
  return cjson.encode({ outcome = outcome or nil })
end

local known = call('EXISTS', key) == 1
local worker, sandbox, running = unpack(call('HMGET', key, 'worker', 'sandbox', 'job'))
local jobs = call('LRANGE', P .. 'queue:' .. session, 0, -1)
jobs[#jobs + 1] = running and tenant_of(session) .. ':' .. running or nil
for _, each in ipairs(jobs) do
  cancel(each)
end
if op == 'hibernate' and not worker and not sandbox then
  return cjson.encode({ known = known, cancelled = #jobs, outcome = '{"status":"completed"}' })
end

call('HSET', record, 'type', 'session', 'state', 'queued', 'session', session, 'body', body, 'size', #body,
  'fingerprint', redis.sha1hex(body), 'first', 'operator', 'holds', 0, 'sent', now_ms(),
  'admitted', digits(now_us()))
call('HINCRBY', P .. 'stats', 'admitted', 1)
open_books()
if enqueue(queue_of(session), job, #body) then
  ask_for_placement()
end
close_books()
return cjson.encode({ known = known, cancelled = #jobs })
