-- Writes fields of a session under its fence.
--
-- Arguments: the session, fence and job number; the life of the guest that the running command may
-- have reached, or ""; how many of its runs were lost; the tenant's quota of sandboxes, or 0; and
-- the fields as JSON.
-- Reply: "ok"; "quota" if they name one sandbox too many; or "fenced" or "unknown".

local session, quota, fields = ARGV[3], tonumber(ARGV[8]), cjson.decode(ARGV[9])
local refusal = fence_refusal(session, ARGV[4])
if refusal then
  return refusal
end
if quota > 0 and fields.sandbox ~= '' and call('HEXISTS', P .. 'session:' .. session, 'sandbox') == 0
  and tonumber(call('HGET', P .. 'tenant:' .. tenant_of(session), 'sandboxes') or 0) >= quota then
  return 'quota'
end

local job = running_job(session, ARGV[4], ARGV[5])
if job then
  call('HSET', P .. 'job:' .. job, 'attempts', ARGV[7], 'sent_to', ARGV[6])
  if ARGV[6] == '' then
    call('HDEL', P .. 'job:' .. job, 'sent_to')
  end
end
write_fields(session, fields)
return 'ok'
