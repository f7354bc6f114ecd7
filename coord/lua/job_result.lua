-- Reads a job's state, and its outcome if that is "done".

local state, job_type, session, outcome = hmget(keys.job .. args.job, 'state', 'type', 'session', 'outcome')
if not state then
  job_type, session, outcome = hmget(keys.expected .. args.job, 'type', 'session', 'outcome')
  state = outcome and (outcome == '' and 'queued' or 'done')
end
if not state and meta.recovery == 'on' then
  return { verdict = 'recovering' }
end
return { state = state or '', type = job_type or '', session = session or '', outcome = outcome or '' }
