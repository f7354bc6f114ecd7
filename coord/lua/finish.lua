-- Stores the outcome of a running job, and makes the session's next jobs ready. The verdict is
-- "not_running" if the outcome was stored before.
local fence = require('fence')
local notify = require('notify')

local MIN_LEDGER, MAX_LEDGER, TRIM_EVERY = 256, 20000, 16
local session = args.session

local job, refusal, ordered_id, queued, yield, listed = fence.running_job('job', 'queued', 'yield', 'listed')
if not job then
  return refusal
end

local is_ordered = ordered_id == args.id
if is_ordered then
  call('HDEL', keys.session .. session, 'job')
end
if meta.recovery == 'on' then -- its last chunks may have gone to another primary
  call('HSET', keys.job .. job, 'may_lack_chunks', 1)
end
require('outcomes').store(job, args.status, args.outcome, args.summary)
if args.status == 'failed' or args.status == 'lost' then
  notify.failure(job, args.status, args.error_code or '', (cjson.decode(args.outcome).error or {}).message or '')
end

if args.fields then
  require('sessions').write_fields(session, args.fields)
end

local has_more = yield or queued ~= '0'
if not listed then
  call('HSET', keys.session .. session, 'state', has_more and 'ready' or 'idle')
elseif is_ordered then -- outcomes.store has done this for a parallel job
  has_more = require('parallel').update_state(session)
end
if has_more and is_ordered then
  notify.wake(ME, 'job', session)
elseif not has_more and call('EXISTS', keys.waiting_lists) == 1 then
  notify.request_placement()
end
if args.skips_ledger then
  return {}
end

-- Redis does not know the Kafka records of a job that was restored from a ledger. They are committed
-- at the latest when all are that had been read before the recovery.
local function may_be_redelivered(old_job)
  local holds, is_restored = hmget(keys.job .. old_job, 'holds', 'good_until')
  return (holds or '0') ~= '0'
    or is_restored and (not meta.epoch or meta.recovery == 'on' or call('EXISTS', keys.unheld) == 1)
end

local ledger = keys.ledger .. session
local length, dropped = call('RPUSH', ledger, job), 0
if length > MIN_LEDGER and length % TRIM_EVERY == 0 then
  for _, oldest in ipairs(call('LRANGE', ledger, 0, math.min(length - MIN_LEDGER, 8 * TRIM_EVERY) - 1)) do
    if length - dropped <= MAX_LEDGER and may_be_redelivered(oldest) then
      break
    end
    dropped = dropped + 1
  end
  call('LTRIM', ledger, dropped, -1)
end
return { ledger_length = length - dropped }
