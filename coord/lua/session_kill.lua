-- Cancels a session's jobs, and queues an operator's `session` job behind them. No Kafka record holds
-- that job and no scheduler waits for it: the caller repeats this script until it gets the outcome.
local cancels = require('cancels')
local notify = require('notify')
local queue = require('queue')

local session, body, job = args.session, args.body, tenant_of(args.session) .. ':' .. args.id
local refusal = require('epoch').refusal()
if refusal then
  return refusal
end

local state, outcome, size, was_known, cancelled =
  hmget(keys.job .. job, 'state', 'outcome', 'size', 'known', 'cancelled')
if state == 'running' and size == '0' then -- a worker has announced it, and no scheduler has its body
  call('HSET', keys.job .. job, 'body', body, 'size', #body)
  notify.wake_owner('all', session)
end
if state then
  return { known = was_known ~= '0', cancelled = cancelled, outcome = outcome }
end

local known = call('EXISTS', keys.session .. session) == 1
local worker, sandbox = hmget(keys.session .. session, 'worker', 'sandbox')
cancelled = #cancels.cancel_all(session)
if cancelled > 0 or require('schedulers').is_any_behind() then
  cancels.cancel_earlier_records({ session = session, partition = 'none', offset = 0, sent_ms = now_ms() })
end
if args.op == 'hibernate' and not worker and not sandbox then
  return { known = known, cancelled = cancelled, outcome = '{"status":"completed"}' }
end

require('ending').enqueue(session, job, args.op, body, 'known', known and 1 or 0, 'cancelled', cancelled)
queue.flush()
return { known = known, cancelled = cancelled }
