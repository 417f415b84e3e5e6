-- A wrk script. It POSTs the file args[1], and counts the responses that do not contain the bytes of the file args[2].
-- Its last output line has the requests per second, the failure count and the p99 latency in seconds.
local threads = {}

local function read_file(path)
  local file = assert(io.open(path, "rb"))
  local bytes = file:read("*a")
  file:close()
  return bytes
end

-- wrk calls setup, init, response and done by name.
function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.method = "POST"
  wrk.body = read_file(args[1])
  expected_bytes = read_file(args[2])
  mismatch_count = 0
end

function response(status, _, body)
  if status ~= 200 or not string.find(body, expected_bytes, 1, true) then
    mismatch_count = mismatch_count + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failure_count = threads[1]:get("mismatch_count") + errors.connect + errors.read + errors.write + errors.timeout
  local requests_per_second = summary.requests / summary.duration * 1e6
  print(string.format("%f %d %f", requests_per_second, failure_count, latency:percentile(99) / 1e6))
end
