-- Reads the state of the fleet.
--
-- Reply: lists of fields and values for meta, the counters, each worker, each scheduler, and the
-- counts of sessions. Daemons get `id` and `lease_ms`, the time that their lease has left.

local function daemons(kind)
  local list = {}
  local leases = call('ZRANGE', P .. kind .. 's', 0, -1, 'WITHSCORES')
  for i = 1, #leases, 2 do
    local fields = call('HGETALL', P .. kind .. ':' .. leases[i])
    for _, more in ipairs({ 'id', leases[i], 'lease_ms', digits(leases[i + 1] - now_ms()) }) do
      fields[#fields + 1] = more
    end
    list[#list + 1] = fields
  end
  return list
end

local waiting = 0
for _, profile in ipairs(call('SMEMBERS', P .. 'wanted')) do
  waiting = waiting + call('ZCARD', P .. 'unplaced:' .. profile)
end

return {
  call('HGETALL', P .. 'meta'),
  call('HGETALL', P .. 'stats'),
  daemons('worker'),
  daemons('scheduler'),
  { 'known', digits(call('ZCARD', P .. 'sessions')), 'waiting', digits(waiting) },
}
