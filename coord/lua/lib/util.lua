local M = {}

-- A table that calls `fetch` once for each key.
function M.memo(fetch)
  return setmetatable({}, { __index = function(known, key)
    known[key] = fetch(key)
    return known[key]
  end })
end

-- The items for which test(item, arg) holds.
function M.filter(items, test, arg)
  local kept = {}
  for _, item in ipairs(items) do
    kept[#kept + 1] = test(item, arg) and item or nil
  end
  return kept
end

-- Whether a comma-separated list, which may be nil, has this item.
function M.has_item(list, item)
  return (',' .. (list or '') .. ','):find(',' .. item .. ',', 1, true) ~= nil
end

-- Appends to a flat list of pairs, as HSET, XADD and ZADD take them.
function M.add_pair(list, first, second)
  list[#list + 1], list[#list + 2] = first, second
end

-- A pattern for SCAN that matches only this text.
function M.escape_glob(text)
  return (text:gsub('%p', '\\%0'))
end

function M.read_hash(key)
  local fields, flat = {}, call('HGETALL', key)
  for i = 1, #flat, 2 do
    fields[flat[i]] = flat[i + 1]
  end
  return fields
end

function M.write_hash(key, fields)
  local flat = {}
  for name, value in pairs(fields) do
    M.add_pair(flat, name, value)
  end
  if #flat > 0 then
    call('HSET', key, unpack(flat))
  end
end

-- The first 1,000 members of a sorted set whose scores are at most `deadline`.
function M.due(key, deadline)
  return call('ZRANGE', key, 0, deadline, 'BYSCORE', 'LIMIT', 0, 1000)
end

-- The members of keys.workers or keys.schedulers whose lease has not ended.
function M.live(key)
  return call('ZRANGE', key, '(' .. now_ms(), '+inf', 'BYSCORE')
end

return M
