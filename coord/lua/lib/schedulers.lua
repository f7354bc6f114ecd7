local M = {}

function M.remove(id)
  call('ZREM', keys.schedulers, id)
  call('DEL', keys.scheduler .. id, keys.inbox .. id)
end

-- Whether a scheduler has a backlog that it has not admitted yet.
function M.is_any_behind()
  for _, id in ipairs(call('ZRANGE', keys.schedulers, 0, -1)) do
    if call('HGET', keys.scheduler .. id, 'behind') == '1' then
      return true
    end
  end
  return false
end

return M
