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

-- Returns the session's running job if its number is args.seq, else nil and the reply. After the
-- job and nil comes whether the session has more to do: queued jobs, or a request to yield.
function M.running_job()
  local refusal, seq, id, queued, yield = M.check('seq', 'job', 'queued', 'yield')
  if refusal or seq ~= args.seq or not id then
    return nil, refusal or M.refuse('not_running')
  end
  return tenant_of(args.session) .. ':' .. id, nil, yield or queued ~= '0'
end

return M
