-- Writes fields of a session, and the progress of its running jobs. The verdict is "quota"
-- if they name one sandbox more than the tenant may have.
local fence = require('fence')

local refusal, sandbox = fence.check('sandbox')
if refusal then
  return refusal
elseif args.max_sandboxes and args.fields.sandbox ~= '' and not sandbox
  and tonumber(call('HGET', keys.tenant .. tenant_of(args.session), 'sandboxes') or 0) >= args.max_sandboxes then
  return { verdict = 'quota' }
end

require('running').store_progress(args.session, args.jobs)
require('sessions').write_fields(args.session, args.fields)
return {}
