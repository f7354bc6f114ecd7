-- What every script shares. docs/redis.md lists the keys.
--
-- A job's key part is TENANT:ID and a session's is TENANT:SESSION; a tenant has no colon, so neither
-- is ambiguous. Jobs without a session share the pseudo-session "TENANT:".
--
-- A job:      queued --take--> running --finish--> done --release, then time--> gone
--                |  ^--its worker is gone--|        ^
--                +---cancel, expiry, no worker------+
--
-- A session:  waiting --place--> ready --take--> busy --finish--> idle --admit--> ready
--             (no worker)        (on its worker's wake list)
--             When its worker goes, it is orphaned if its sandbox may live on; else it is waiting
--             if it has jobs; else hibernated, or idle without a worker.
--
-- A script that fails keeps its earlier writes, so each one checks before it writes. Keys are built
-- from the prefix rather than declared, which rules out Redis Cluster.

local P = ARGV[1] -- the prefix of every key
local ME = ARGV[2] -- the id of the calling daemon
local call = redis.call

local found_layout = call('HGET', P .. 'meta', 'layout')
if found_layout and found_layout ~= LAYOUT then
  return { err = 'LAYOUT the keys have layout ' .. found_layout .. ', and this version knows only ' .. LAYOUT }
end

-- Lua would write a large number with an exponent.
local function digits(number)
  return string.format('%.0f', number)
end

-- On a job's way, numbers go to Redis as text, which it is slow to make itself.
local function count_text(count)
  return count < 2 ^ 31 and string.format('%d', count) or digits(count)
end

local clock
local function now_us_text()
  if not clock then
    local time = call('TIME')
    clock = time[1] .. ('00000' .. time[2]):sub(-6)
  end
  return clock
end

local function now_ms_text()
  return now_us_text():sub(1, -4)
end

local function now_us()
  return tonumber(now_us_text())
end

local function now_ms()
  return tonumber(now_ms_text())
end

-- A table that asks `fetch` for each key once.
local function memo(fetch)
  return setmetatable({}, { __index = function(known, key)
    known[key] = fetch(key)
    return known[key]
  end })
end

local function tenant_of(key)
  return key:match('^[^:]*')
end

local function is_pseudo(session)
  return session:find(':', 1, true) == #session
end

-- Whether a list with commas between its items has this one.
local function has_item(list, item)
  return (',' .. (list or '') .. ','):find(',' .. item .. ',', 1, true) ~= nil
end

-- Why the keys may not tell the whole truth, if they may not: "empty" or "recovering".
local function unsettled()
  local current, recovery = unpack(call('HMGET', P .. 'meta', 'epoch', 'recovery'))
  return not current and 'empty' or recovery == 'on' and 'recovering'
end

local function log_event(kind, ...)
  call('XADD', P .. 'events', 'MAXLEN', '~', 1000, '*', 'event', kind, ...)
end

-- Failures have a stream of their own too, from which other events do not push them.
local function log_failure(job, status, code, message)
  log_event(status, 'job', job, 'code', code)
  call('XADD', P .. 'failures', 'MAXLEN', '~', 200, '*', 'job', job, 'status', status, 'code', code,
    'session', call('HGET', P .. 'job:' .. job, 'session') or '', 'message', message)
end

-- Sends a message to a scheduler. One that has been reaped admits its jobs again when it returns.
local function tell(scheduler, kind, ticket, data, seq)
  call('XADD', P .. 'inbox:' .. scheduler, 'NOMKSTREAM', '*', kind, ticket, data, seq or '0')
end

local function ask_for_placement()
  for _, scheduler in ipairs(call('ZRANGE', P .. 'schedulers', 0, -1)) do
    tell(scheduler, 'place', 0, '')
  end
end

-- `why` is j for a job to take, a for that and a look at the session, c for a cancel, p for
-- asides, or o when streamed output has room again. An orphan has no worker, and its next one reads
-- all of this anew.
local function wake(worker, why, session)
  if worker then
    call('RPUSH', P .. 'wake:' .. worker, why .. session)
  end
end

-- In a fleet with no default profile, the one that was served last: that worker will read in the
-- session's record which it needs.
local function any_profile()
  local served, best, latest = call('HGETALL', P .. 'profiles'), 'default', 0
  for i = 1, #served, 2 do
    if served[i] == 'default' then
      return 'default'
    elseif tonumber(served[i + 1]) > latest then
      best, latest = served[i], tonumber(served[i + 1])
    end
  end
  return best
end

-- Puts a session with queued jobs and no worker in its tenant's line for one that serves its
-- profile. For "*" any will do.
local function await_worker(session)
  local key = P .. 'session:' .. session
  local head = call('LINDEX', P .. 'queue:' .. session, 0)
  local profile = '*'
  if not is_pseudo(session) then
    profile = call('HGET', P .. 'job:' .. head, 'profile') or call('HGET', key, 'profile')
      or any_profile()
  end
  local line = profile .. ':' .. tenant_of(session)
  call('HSET', key, 'state', 'waiting', 'awaits', line)
  call('SADD', P .. 'wanted', line)
  call('ZADD', P .. 'unplaced:' .. line, 'NX', now_ms(), session)
  call('ZADD', P .. 'retention', 'NX', now_ms() + 60000, session)
end

-- Tells a worker that has not yet announced itself in this epoch to try again once it has.
local function unless_unknown(refusal)
  local seen = call('HGET', P .. 'worker:' .. ME, 'epoch')
  return seen and seen == call('HGET', P .. 'meta', 'epoch') and refusal or 'unknown'
end

-- The session's running job, if the caller still holds `fence` and `seq` is that job's number.
-- With it come the count of queued jobs and the `yield` field. Otherwise nil, and "fenced", "over"
-- or "unknown".
local function running_job(session, fence, seq)
  local held = call('HMGET', P .. 'session:' .. session, 'fence', 'worker', 'seq', 'job', 'queued', 'yield')
  if FENCING and (held[1] ~= fence or held[2] ~= ME) then
    return nil, unless_unknown('fenced')
  end
  if held[3] ~= seq or not held[4] then
    return nil, unless_unknown('over')
  end
  return tenant_of(session) .. ':' .. held[4], nil, held[5], held[6]
end

-- Why the caller may not touch the session, if it may not: "fenced" or "unknown".
local function fence_refusal(session, fence)
  local held = call('HMGET', P .. 'session:' .. session, 'fence', 'worker')
  return FENCING and (held[1] ~= fence or held[2] ~= ME) and unless_unknown('fenced')
end

