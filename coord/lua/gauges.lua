-- Measures the fleet's queues, and now and then adds a sample to its history.
--
-- Arguments: how many of the scheduler's jobs wait apart from those that it asks about, and the age
-- in ms of the oldest that it has not admitted; then the jobs that it asks about.
-- Reply: a text with the first letter of each job's state; then, for the whole fleet, the queued
-- jobs, the age in ms of the oldest, the live workers, and the known, waiting and orphaned sessions.

local SAMPLE_MS, SAMPLES = 5000, 720
local COUNTERS = { 'admitted', 'completed', 'timed_out', 'cancelled', 'rejected', 'failed', 'lost' }
local PERCENTILES = { 50, 95, 99 }
local key = P .. 'scheduler:' .. ME
if call('EXISTS', key) == 0 then
  return {}
end

local function measure_own()
  local states, queued, oldest = {}, tonumber(ARGV[3]), tonumber(ARGV[4])
  for at = 5, #ARGV do
    local state, admitted = unpack(call('HMGET', P .. 'job:' .. ARGV[at], 'state', 'admitted'))
    states[#states + 1] = (state or '-'):sub(1, 1)
    if state == 'queued' then
      queued, oldest = queued + 1, math.max(oldest, (now_us() - (admitted or now_us())) / 1000)
    end
  end
  call('HSET', key, 'queued', queued, 'oldest_queued_ms', digits(oldest))
  return table.concat(states)
end

local function add(a, b)
  return a + b
end

-- Folds a field of the live daemons of one kind.
local function over(kind, field, fold)
  local all = 0
  for _, id in ipairs(call('ZRANGE', P .. kind .. 's', '(' .. now_ms(), '+inf', 'BYSCORE')) do
    all = fold(all, tonumber(call('HGET', P .. kind .. ':' .. id, field) or 0))
  end
  return all
end

local function count_in(index, lines)
  local count = 0
  for _, line in ipairs(call('SMEMBERS', P .. index)) do
    count = count + call('ZCARD', P .. lines .. line)
  end
  return count
end

-- The middle of the bucket that holds the job of that rank.
local function percentile(buckets, percent)
  local rank = buckets.count * percent / 100
  for _, bucket in ipairs(buckets) do
    if rank <= bucket.count then
      return (bucket.low + bucket.high) / 2
    end
    rank = rank - bucket.count
  end
end

-- Empties what workers have counted since the last sample. Its fields are "PHASE LOW HIGH", in µs.
local function take_latencies(put)
  local phases, counted = {}, call('HGETALL', P .. 'latency')
  call('DEL', P .. 'latency')
  for i = 1, #counted, 2 do
    local phase, low, high = counted[i]:match('^(%a+) (%d+) (%d+)$')
    phases[phase] = phases[phase] or { count = 0 }
    phases[phase].count = phases[phase].count + counted[i + 1]
    table.insert(phases[phase], { low = low / 1000, high = high / 1000, count = tonumber(counted[i + 1]) })
  end
  for phase, buckets in pairs(phases) do
    table.sort(buckets, function(a, b) return a.low < b.low end)
    for _, percent in ipairs(PERCENTILES) do
      put(phase .. '_p' .. percent .. '_ms', string.format('%.3f', percentile(buckets, percent)))
    end
  end
end

local function add_sample(queued, oldest)
  local fields = {}
  local function put(name, value)
    fields[#fields + 1] = name
    fields[#fields + 1] = value
  end
  for i, count in ipairs(call('HMGET', P .. 'stats', unpack(COUNTERS))) do
    put(COUNTERS[i], count or 0)
  end
  put('queued', queued)
  put('oldest_queued_ms', oldest)
  put('lag', over('scheduler', 'lag', add))
  for _, field in ipairs({ 'running', 'sessions', 'capacity' }) do
    put(field, over('worker', field, add))
  end
  take_latencies(put)
  call('XADD', P .. 'history', 'MAXLEN', SAMPLES, '*', unpack(fields))
  call('PEXPIRE', P .. 'history', SAMPLE_MS * SAMPLES)
end

local states = measure_own()
local queued, oldest = over('scheduler', 'queued', add), over('scheduler', 'oldest_queued_ms', math.max)
-- A little early, or the beat that is due would just miss it.
if call('SET', P .. 'sampled', 1, 'NX', 'PX', SAMPLE_MS - 100) then
  add_sample(queued, oldest)
end
return { states, queued, oldest, call('ZCOUNT', P .. 'workers', '(' .. now_ms(), '+inf'),
  call('ZCARD', P .. 'sessions'), count_in('wanted', 'unplaced:'), count_in('bereft', 'orphans:') }
