-- Measures the fleet's queues, and every 5 s adds a sample to its history. The verdict is "evicted"
-- if the scheduler has no lease.
local util = require('util')

local SAMPLE_MS, SAMPLES = 5000, 720
local COUNTERS = { 'admitted', 'completed', 'timed_out', 'cancelled', 'rejected', 'failed', 'lost' }
local PERCENTILES = { 50, 95, 99 }
if call('EXISTS', keys.scheduler .. ME) == 0 then
  return { verdict = 'evicted' }
end

-- Stores the caller's own figures, and returns which of its jobs are running.
local function measure_own()
  local jobs, queued, oldest = {}, args.other_queued, args.oldest_unadmitted_ms
  for i, item in ipairs(args.jobs) do
    local state, admitted = hmget(keys.job .. item.job, 'state', 'admitted')
    jobs[i] = { ticket = item.ticket, is_running = state == 'running' }
    if state == 'queued' then
      queued, oldest = queued + 1, math.max(oldest, math.floor((now_us() - (admitted or now_us())) / 1000 + 0.5))
    end
  end
  call('HSET', keys.scheduler .. ME, 'queued', queued, 'oldest_queued_ms', oldest)
  return jobs
end

-- The sum and the maximum of a field of the live daemons of one role.
local function aggregate(role, field)
  local sum, max = 0, 0
  for _, id in ipairs(util.live(keys[role .. 's'])) do
    local value = tonumber(call('HGET', keys[role] .. id, field) or 0)
    sum, max = sum + value, math.max(max, value)
  end
  return sum, max
end

local function count_members(index, key_start)
  local count = 0
  for _, name in ipairs(call('SMEMBERS', index)) do
    count = count + call('ZCARD', key_start .. name)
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

-- Empties the histogram that workers have filled. Its fields are "PHASE LOW HIGH", in µs.
local function add_latencies(sample)
  local phases = {}
  for name, count in pairs(util.read_hash(keys.latency)) do
    local phase, low, high = name:match('^(%a+) (%d+) (%d+)$')
    phases[phase] = phases[phase] or { count = 0 }
    phases[phase].count = phases[phase].count + count
    table.insert(phases[phase], { low = low / 1000, high = high / 1000, count = tonumber(count) })
  end
  call('DEL', keys.latency)
  for phase, buckets in pairs(phases) do
    table.sort(buckets, function(a, b) return a.low < b.low end)
    for _, percent in ipairs(PERCENTILES) do
      util.add_pair(sample, phase .. '_p' .. percent .. '_ms', string.format('%.3f', percentile(buckets, percent)))
    end
  end
end

local jobs = measure_own()
local queued = aggregate('scheduler', 'queued')
local _, oldest = aggregate('scheduler', 'oldest_queued_ms')
-- A little early, or the heartbeat that is due would just miss it.
if call('SET', keys.sampled, 1, 'NX', 'PX', SAMPLE_MS - 100) then
  local sample = { 'queued', queued, 'oldest_queued_ms', oldest, 'lag', (aggregate('scheduler', 'lag')) }
  for i, count in ipairs(call('HMGET', keys.stats, unpack(COUNTERS))) do
    util.add_pair(sample, COUNTERS[i], count or 0)
  end
  for _, field in ipairs({ 'running', 'sessions', 'capacity' }) do
    util.add_pair(sample, field, (aggregate('worker', field)))
  end
  add_latencies(sample)
  call('XADD', keys.history, 'MAXLEN', SAMPLES, '*', unpack(sample))
  call('PEXPIRE', keys.history, SAMPLE_MS * SAMPLES)
end
return { jobs = jobs, fleet = {
  queued = queued, oldest_queued_ms = oldest, workers = #util.live(keys.workers),
  sessions = call('ZCARD', keys.sessions), waiting = count_members(keys.waiting_lists, keys.waiting),
  orphaned = count_members(keys.orphan_reaches, keys.orphans),
} }
