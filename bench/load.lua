-- Submits for wrk. Arguments: "new", "wait" or "duplicate"; a prefix for ids; how many to send; and
-- for duplicates, how many ids (PREFIX-1, PREFIX-2, ...) the server already knows; for a host, how many runs
-- (run0, run1, ...) to send to in rotation.
-- It stops at a count, so that every contender ends with the same history, and prints the seconds taken.
local ffi = require("ffi")
ffi.cdef [[
  typedef struct { long sec; long nsec; } moment;
  int clock_gettime(int clock, moment *now);
  void _exit(int code);
]]
local function now()
  local moment = ffi.new("moment")
  ffi.C.clock_gettime(1, moment)
  return tonumber(moment.sec) + tonumber(moment.nsec) / 1e9
end

local mode, prefix, wanted, started, runs
local known = {}
local sent, answered = 0, 0

local function submit(id, wait)
  local run = runs and "/runs/run" .. sent % runs or ""
  return wrk.format("POST", run .. "/submit", nil, '{"requestId":"' .. id .. '","content":"hello"' .. wait .. '}')
end

local function finish(line, code)
  io.write(line, "\n")
  io.flush()
  ffi.C._exit(code)
end

function init(args)
  mode, prefix, wanted = args[1], args[2], tonumber(args[3])
  runs = args[5] and tonumber(args[5])
  for n = 1, tonumber(args[4]) do known[n] = submit(prefix .. "-" .. n, "") end
end

function request()
  sent = sent + 1
  if sent == 2 then started = now() end -- wrk asks for one request before it starts, to check it.
  if mode == "duplicate" then return known[math.random(#known)] end
  -- Clients use random ids, which scatter over an index as counted ones would not.
  local id = string.format("%08x-%s-%d", math.random(0, 2 ^ 31), prefix, sent)
  return submit(id, mode == "wait" and ',"wait":true' or "")
end

function response(status, headers, body)
  answered = answered + 1
  if status ~= 200 then finish("failed " .. status .. " " .. body, 1) end
  if answered == wanted then finish("seconds " .. (now() - started), 0) end
end
