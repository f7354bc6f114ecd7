-- Does what a `cancel` job does, for an operator.

return require('epoch').refusal() or { target_state = require('cancels').cancel(args.job) }
