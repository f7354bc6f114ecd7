-- The `session_info` of results. What it shows of a profile is a *description*: a digest of the
-- profile, a space, and a JSON object. Workers keep one for each profile, and one for each session that
-- has choices.
local sessions = require('sessions')
local M = {}

local SERVED_MS = 10000

local function members_of(object)
  return object and ',' .. object:sub(2, -2) or ''
end

-- Returns the object, and whether a worker that is running would describe the session otherwise.
local function describe_spec(session, profile)
  local choices, own = hmget(keys.session_private .. session, 'choices', 'description')
  local plain = call('HGET', keys.descriptions, profile)
  local description = choices and own or plain
  local is_outdated = choices and plain and (own or ''):match('^%S*') ~= plain:match('^%S*')
    and now_ms() - (call('HGET', keys.profiles, profile) or 0) < SERVED_MS
  return description and description:match(' (.*)'), is_outdated
end

-- Returns JSON, and whether a worker knows better. `profile` is the one to describe the session under,
-- if not its own. cjson would write an empty list as an object.
function M.encode(session, profile)
  local info, active = sessions.public_fields(session), {}
  local skills, workspace = hmget(keys.session .. session, 'skills', 'workspace')
  local labels = call('HGET', keys.session_private .. session, 'labels')
  local spec, is_outdated = describe_spec(session, profile or info.profile or 'default')
  info.state = info.state == 'idle' and not workspace and 'new' or info.state
  for name in pairs(cjson.decode(skills or '{}')) do
    active[#active + 1] = name
  end
  table.sort(active)
  return cjson.encode(info):sub(1, -2) .. members_of(spec) .. (labels and ',"labels":' .. labels or '')
    .. ',"active":' .. (#active > 0 and cjson.encode(active) or '[]') .. '}', is_outdated
end

return M
