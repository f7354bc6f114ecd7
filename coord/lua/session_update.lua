-- Writes fields of a session, and the progress of its running jobs. Other verdicts:
--   quota      They name one sandbox more than the tenant may have.
--   full       With args.needs_room: this worker has no room for their new sandbox.
--   no_worker  The same, and no worker is large enough. The reply has the largest of each resource.
local fence = require('fence')
local resources = require('resources')

local fields = args.fields
local refusal, sandbox = fence.check('sandbox')
if refusal then
  return refusal
elseif args.max_sandboxes and fields.sandbox ~= '' and not sandbox
  and tonumber(call('HGET', keys.tenant .. tenant_of(args.session), 'sandboxes') or 0) >= args.max_sandboxes then
  return { verdict = 'quota' }
end

-- Placement weighed the session as it was, and a job may have changed its profile or choices since.
local function refuse_sandbox()
  local demand = resources.demand(args.session, fields.profile, fields)
  local me = resources.read_offer({ id = ME })
  if resources.fits(me, demand, resources.held(args.session)) then
    return nil
  end
  local servers = require('workers').ready('profiles', demand.profile)
  local reply = { verdict = 'no_worker', max_millicpus = 0, max_memory_mb = 0 }
  for _, worker in ipairs({ me, unpack(servers) }) do
    if resources.is_large_enough(worker, demand) then
      return { verdict = 'full' }
    end
    reply.max_millicpus = math.max(reply.max_millicpus, worker.max_millicpus)
    reply.max_memory_mb = math.max(reply.max_memory_mb, worker.max_memory_mb)
  end
  return reply
end

refusal = args.needs_room and not sandbox and refuse_sandbox()
if refusal then
  return refusal
end

require('running').store_progress(args.session, args.jobs)
require('sessions').write_fields(args.session, fields)
return {}
