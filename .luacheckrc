-- luacheck coord/lua
std = 'lua51'
max_line_length = 120
read_globals = {
  -- Redis's
  'ARGV', 'KEYS', 'cjson', 'cmsgpack', 'redis',
  -- coord/script_source.c's
  'FENCING', 'LAYOUT', 'SCRIPT',
  -- keys.lua's and prelude.lua's, which precede every script
  'ME', 'args', 'call', 'digits', 'hmget', 'is_pseudo', 'keys', 'now_ms', 'now_ms_text', 'now_us',
  'now_us_text', 'tenant_of',
}
globals = { 'meta' }
files['coord/lua/lib/keys.lua'].ignore = { '231/keys' }
files['coord/lua/lib/prelude.lua'].ignore = { '211', '221', '231' }
