-- Cancels a session's jobs, and queues a `session` job of the operator's own behind them. No record
-- in Kafka holds that job, and nobody waits for it: the caller runs this again to see how it stands.
--
-- Arguments: the session, and the id, op and body of that job.
-- Reply: as for cli/console.h. It has `known` and `cancelled`, and in the end `outcome`.

local session, op, body = ARGV[3], ARGV[5], ARGV[6]
local key, job = P .. 'session:' .. session, tenant_of(session) .. ':' .. ARGV[4]
local record = P .. 'job:' .. job
if unsettled() then
  return unsettled()
end

local state, outcome, size, was_known, count =
  unpack(call('HMGET', record, 'state', 'outcome', 'size', 'known', 'cancelled'))
if state == 'running' and size == '0' then -- a worker has announced it, and no scheduler has its body
  call('HSET', record, 'body', body, 'size', #body)
  wake(call('HGET', key, 'worker'), 'a', session)
end
if state then
  return cjson.encode({ known = was_known ~= '0', cancelled = tonumber(count or 0), outcome = outcome or nil })
end

local known = call('EXISTS', key) == 1
local worker, sandbox = unpack(call('HMGET', key, 'worker', 'sandbox'))
local jobs = cancel_all(session)
if #jobs > 0 or is_any_behind() then
  cancel_earlier_records({ session = session, partition = 'none', offset = 0, sent = now_ms() })
end
if op == 'hibernate' and not worker and not sandbox then
  return cjson.encode({ known = known, cancelled = #jobs, outcome = '{"status":"completed"}' })
end

call('HSET', record, 'type', 'session', 'state', 'queued', 'session', session, 'body', body, 'size', #body,
  'fingerprint', redis.sha1hex(body), 'first', 'operator', 'holds', 0, 'sent', now_ms(),
  'admitted', digits(now_us()), 'known', known and 1 or 0, 'cancelled', #jobs)
call('HINCRBY', P .. 'stats', 'admitted', 1)
open_books()
if enqueue(queue_of(session), job, #body) then
  ask_for_placement()
end
close_books()
return cjson.encode({ known = known, cancelled = #jobs })
