-- Removes a gateway that is stopping.

call('ZREM', keys.gateways, ME)
call('DEL', keys.gateway .. ME)
return {}
