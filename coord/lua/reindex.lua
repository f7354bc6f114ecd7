-- Lists a session of the blob store that Redis has lost, with a copy of its record's fields. One worker does
-- that for all records, once in each epoch. Every call takes or renews its lock. Other verdicts:
--   busy     Another worker has the lock, or the epoch is not the caller's.
--   refused  It has been done.
local sessions = require('sessions')

local refusal = require('epoch').refusal()
if refusal then
  return refusal
elseif meta.epoch ~= args.epoch or (call('GET', keys.reindex_lock) or ME) ~= ME then
  return { verdict = 'busy' }
elseif call('HGET', keys.meta, 'indexed') == meta.epoch then
  return { verdict = 'refused' }
elseif args.is_last then
  call('HSET', keys.meta, 'indexed', meta.epoch)
  call('DEL', keys.reindex_lock)
  return {}
end

call('SET', keys.reindex_lock, ME, 'PX', args.lock_ms)
local session = args.session
if not session or call('EXISTS', keys.session .. session) == 1 then
  return {}
end
sessions.write_fields(session, args.fields)
if sessions.is_in_use(session) then
  call('HSET', keys.session .. session, 'queued', 0)
  local latest_use = args.fields.record_expires_ms - (tonumber(args.fields.retain_ms or '') or 0)
  call('ZADD', keys.sessions, digits(math.min(args.written_ms, latest_use)), session)
  sessions.add_name(session)
  sessions.deactivate(session)
else
  sessions.delete(session)
end
return {}
