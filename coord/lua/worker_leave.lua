-- Removes a worker that is stopping, unless another run has its id by now.

if call('HGET', keys.worker .. ME, 'boot') == args.boot then
  require('workers').evict(ME, 'was stopped')
end
return {}
