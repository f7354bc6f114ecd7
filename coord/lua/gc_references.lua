-- Lists the objects of the blob store that one page of sessions refers to. Pages go by the time of
-- last use, so a session that is used meanwhile moves to a later page, and none is missed.

local PAGE, MAX_BYTES = 200, 4 * 1024 * 1024
local refusal = require('epoch').refusal()
if refusal then
  return refusal
end

local reply, seen, bytes = { objects = {}, pinning_jobs = {} }, {}, 0

local function add_object(tenant, directory, digest)
  local key = tenant .. '/' .. directory .. '/' .. digest:sub(#'sha256:' + 1)
  if not seen[key] then
    seen[key] = true
    table.insert(reply.objects, key)
  end
end

-- A body is in normal form and can be megabytes long, so it is searched and not decoded.
local function read_job(tenant, job, is_running)
  local job_type, admitted = hmget(keys.job .. job, 'type', 'admitted')
  if is_running and (job_type == 'activate' or job_type == 'register') then
    table.insert(reply.pinning_jobs, { tenant = tenant, admitted_us = admitted })
  end
  local body = (job_type == 'attachment' or job_type == 'register') and call('HGET', keys.job .. job, 'body') or ''
  bytes = bytes + #body + 256
  local _, at = body:find('"blob":"', 1, true)
  while at do
    add_object(tenant, 'blobs', body:sub(at + 1, at + #'sha256:' + 64))
    _, at = body:find('"blob":"', at, true)
  end
end

local function read_session(session)
  local tenant = tenant_of(session)
  local skills, running = hmget(keys.session .. session, 'skills', 'job')
  bytes = bytes + #(skills or '')
  for _, entry in pairs(cjson.decode(skills or '{}')) do
    add_object(tenant, 'skills', entry.package)
    add_object(tenant, 'skills', entry.instructions)
  end
  if running then
    read_job(tenant, tenant .. ':' .. running, true)
  end
  for _, job in ipairs(call('LRANGE', keys.queue .. session, 0, -1)) do
    read_job(tenant, job, false)
  end
end

local page = call('ZRANGE', keys.sessions, '(' .. (args.cursor or '-inf'), '+inf', 'BYSCORE',
  'LIMIT', 0, PAGE, 'WITHSCORES')
for i = 2, #page, 2 do
  if page[i] ~= reply.cursor then -- a page ends only between two scores
    if bytes > MAX_BYTES then
      return reply
    end
    reply.cursor = page[i]
    for _, session in ipairs(call('ZRANGE', keys.sessions, page[i], page[i], 'BYSCORE')) do
      read_session(session)
    end
  end
end
reply.cursor = #page == 2 * PAGE and reply.cursor
return reply
