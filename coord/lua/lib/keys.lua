-- The name of every key, as docs/redis.md lists them. A name that ends with a colon takes a suffix:
-- keys.job .. job. coord/keys.h repeats those that C reads directly.
--
-- A `job` is TENANT:ID and a `session` is TENANT:SESSION. A tenant has no colon, so neither is
-- ambiguous. Jobs without a session share the pseudo-session "TENANT:".

local keys
do
  local P = KEYS[1] -- the fleet's prefix

  -- Redis runs this file on each call, so these are built only if a script uses one of them.
  local function other_keys()
    return {
      prefix = P .. '', access_check = P .. 'doctor', gc_lock = P .. 'gc',
      -- Daemons
      workers = P .. 'workers', schedulers = P .. 'schedulers', owned = P .. 'owned:',
      profiles = P .. 'profiles', unannounced = P .. 'missing',
      -- Jobs
      parallel = P .. 'parallel:', waiters = P .. 'waiters:', output = P .. 'output:',
      expiries = P .. 'expiries', large_outcomes = P .. 'kept', unheld = P .. 'unheld', commits = P .. 'commits:',
      cancel = P .. 'cancel:', cancel_all = P .. 'cancel-all:', cancels = P .. 'cancels',
      -- Sessions
      retention = P .. 'retention', waiting = P .. 'unplaced:', yielding = P .. 'yielding',
      orphan_reaches = P .. 'bereft', orphans = P .. 'orphans:', expired = P .. 'expired:', skills = P .. 'skills:',
      -- Sandboxes
      sandboxes = P .. 'sandboxes', warm = P .. 'spares:', retired = P .. 'retired:', reaper_lock = P .. 'sweeping:',
      -- Monitoring
      events = P .. 'events', failures = P .. 'failures', incident = P .. 'incident:',
      history = P .. 'history', sampled = P .. 'sampled', latency = P .. 'latency',
    }
  end

  -- Those that every job needs.
  keys = setmetatable({
    meta = P .. 'meta', stats = P .. 'stats', job = P .. 'job:', held = P .. 'held:',
    scheduler = P .. 'scheduler:', inbox = P .. 'inbox:', worker = P .. 'worker:', wake = P .. 'wake:',
    sessions = P .. 'sessions', session = P .. 'session:', queue = P .. 'queue:', ledger = P .. 'ledger:',
    waiting_lists = P .. 'wanted', tenant = P .. 'tenant:', suspended = P .. 'suspended', catalogs = P .. 'catalogs',
  }, { __index = function(self, name)
    return setmetatable(self, { __index = other_keys() })[name]
  end })
end
