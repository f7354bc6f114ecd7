-- Only a session's owner may change it. These check args.session and args.fence.
local M = {}

function M.has_announced()
  return meta.epoch and call('HGET', keys.worker .. ME, 'epoch') == meta.epoch
end

-- A refusal is not final for a worker that has yet to announce its sessions in this epoch.
function M.refuse(verdict)
  return { verdict = M.has_announced() and verdict or 'unannounced' }
end

-- Returns the reply for a caller that does not own the session. For its owner, returns nil and the
-- values of the session's fields that are named.
function M.check(...)
  local values = call('HMGET', keys.session .. args.session, 'fence', 'worker', ...)
  if FENCING and (values[1] ~= args.fence or values[2] ~= ME) then
    return M.refuse('fenced')
  end
  return nil, unpack(values, 3)
end

-- Returns the job args.id if it runs under the number args.seq, else nil and the reply. After the job
-- and nil come the values of the session's fields that are named.
function M.running_job(...)
  local values = { M.check(...) }
  local job = tenant_of(args.session) .. ':' .. args.id
  local state, seq, session = hmget(keys.job .. job, 'state', 'seq', 'session')
  if values[1] or state ~= 'running' or seq ~= args.seq or session ~= args.session then
    return nil, values[1] or M.refuse('not_running')
  end
  return job, nil, unpack(values, 2, 1 + select('#', ...))
end

return M
