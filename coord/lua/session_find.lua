-- Reads one page of a tenant's sessions that have args.labels, in the order of their names. It looks at
-- a bounded number, so a page may be short. `last` is where the next begins, unless there is none.
local session_info = require('session_info')
local sessions = require('sessions')

local MAX_EXAMINED, MAX_BYTES = 1000, 1024 * 1024
local refusal = require('epoch').refusal()
if refusal then
  return refusal
end

local function has_wanted(labels)
  for name, value in pairs(args.labels or {}) do
    if labels[name] ~= value then
      return false
    end
  end
  return true
end

local names = call('ZRANGE', keys.names .. args.tenant, args.after and '(' .. args.after or '-', '+', 'BYLEX',
  'LIMIT', 0, MAX_EXAMINED + 1)
local found, bytes = {}, 0
for i, name in ipairs(names) do
  if i > MAX_EXAMINED or #found == args.limit or bytes > MAX_BYTES then
    return { sessions = found, last = names[i - 1] }
  end
  local session = args.tenant .. ':' .. name
  local labels = call('HGET', keys.session_private .. session, 'labels')
  bytes = bytes + #(labels or '')
  if has_wanted(cjson.decode(labels or '{}')) and sessions.is_in_use(session) then
    local info = session_info.encode(session)
    local ports = call('HGET', keys.session_private .. session, 'ports') or '{}'
    found[#found + 1] = { name = name, info = info, used_ms = call('ZSCORE', keys.sessions, session), ports = ports }
    bytes = bytes + #info + #ports
  end
end
return { sessions = found }
