-- Reads a job's fields as they are, and adds its `worker` while it runs.

local fields = require('util').read_hash(keys.job .. args.job)
if fields.state == 'running' then
  fields.worker = call('HGET', keys.session .. fields.session, 'worker') or nil
end
return require('epoch').refusal() or { fields = fields }
