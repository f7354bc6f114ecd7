-- Writes fields of a session, and of its running job if that is still args.seq. The verdict is
-- "quota" if they name one sandbox more than the tenant may have.
local fence = require('fence')

local refusal, sandbox = fence.check('sandbox')
if refusal then
  return refusal
elseif args.max_sandboxes and args.fields.sandbox ~= '' and not sandbox
  and tonumber(call('HGET', keys.tenant .. tenant_of(args.session), 'sandboxes') or 0) >= args.max_sandboxes then
  return { verdict = 'quota' }
end

local job = fence.running_job()
if job then
  call('HSET', keys.job .. job, 'attempts', args.attempts)
  if args.sent_to then
    call('HSET', keys.job .. job, 'sent_to', args.sent_to)
  else
    call('HDEL', keys.job .. job, 'sent_to')
  end
end
require('sessions').write_fields(args.session, args.fields)
return {}
