-- Tells what one page of sessions needs from the blob store. Pages go by score, and a session that
-- is used meanwhile only moves to a later one, so none is missed.
--
-- Arguments: the score after which to start, or "-inf".
-- Reply: "empty" if no fleet has used these keys, or a recovery is on.
-- Else the score to go on from, or "" after the last
-- page; the keys of the objects; and for each running job that may be about to pin a skill, its
-- tenant and when it was admitted, in microseconds.

local PAGE, MAX_BYTES = 200, 4 * 1024 * 1024

if unsettled() then
  return 'empty'
end

local keys, known, pinning, bytes = {}, {}, {}, 0

local function need(tenant, shelf, id)
  local key = tenant .. '/' .. shelf .. '/' .. id:sub(#'sha256:' + 1)
  if not known[key] then
    known[key] = true
    keys[#keys + 1] = key
  end
end

-- A body is in normal form and can be megabytes long, so it is searched and not decoded.
local function read_job(tenant, job, is_running)
  local kind, admitted = unpack(call('HMGET', P .. 'job:' .. job, 'type', 'admitted'))
  if is_running and (kind == 'activate' or kind == 'register') then
    pinning[#pinning + 1] = { tenant, admitted }
  end
  local body = (kind == 'attachment' or kind == 'register') and call('HGET', P .. 'job:' .. job, 'body')
    or ''
  bytes = bytes + #body + 256
  local _, at = body:find('"blob":"', 1, true)
  while at do
    need(tenant, 'blobs', body:sub(at + 1, at + #'sha256:' + 64))
    _, at = body:find('"blob":"', at, true)
  end
end

local function read_session(session)
  local tenant = tenant_of(session)
  local skills, running = unpack(call('HMGET', P .. 'session:' .. session, 'skills', 'job'))
  bytes = bytes + #(skills or '')
  for _, entry in pairs(cjson.decode(skills or '{}')) do
    need(tenant, 'skills', entry.package)
    need(tenant, 'skills', entry.instructions)
  end
  if running then
    read_job(tenant, tenant .. ':' .. running, true)
  end
  for _, job in ipairs(call('LRANGE', P .. 'queue:' .. session, 0, -1)) do
    read_job(tenant, job, false)
  end
end

local page = call('ZRANGE', P .. 'sessions', '(' .. ARGV[3], '+inf', 'BYSCORE', 'LIMIT', 0, PAGE, 'WITHSCORES')
local score
for i = 2, #page, 2 do
  if page[i] ~= score then
    if bytes > MAX_BYTES then
      return { score, keys, pinning }
    end
    score = page[i]
    for _, session in ipairs(call('ZRANGE', P .. 'sessions', score, score, 'BYSCORE')) do
      read_session(session)
    end
  end
end
return { #page == 2 * PAGE and score or '', keys, pinning }
