-- Tells the blob GC whether Redis still has a session.

return require('epoch').refusal() or { exists = call('EXISTS', keys.session .. args.session) == 1 }
