-- Tells whether job_result.lua knows a job that was sent to Kafka. With `mark_sec`, it makes it known
-- for that long, unless its id is another job's.

local fingerprint = call('HGET', keys.job .. args.job, 'fingerprint')
if fingerprint or not args.mark_sec then
  return { is_known = fingerprint == args.fingerprint }
end
local mark = keys.expected .. args.job
call('HSET', mark, 'type', args.type, 'session', args.session, 'outcome', '')
call('EXPIRE', mark, args.mark_sec)
return { is_known = true }
