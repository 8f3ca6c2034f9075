PRAGMA application_id = 1885955172;
PRAGMA user_version = 1;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE asks (
    id TEXT NOT NULL UNIQUE,
    request INTEGER NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    shown TEXT NOT NULL,
    answer TEXT
);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    family INTEGER NOT NULL,
    kind TEXT NOT NULL,
    request INTEGER,
    json TEXT NOT NULL               -- the whole entry, as it is served
);
INSERT INTO "entries" VALUES(1,0,'"door.input"',1,'{"id":1,"kind":"door.input","at":1798913646915,"data":{"requestId":"r1","content":"think hello","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(2,0,'"door.status"',1,'{"id":2,"kind":"door.status","at":1798913646915,"data":{"requestId":"r1","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(3,0,'"door.turn"',1,'{"id":3,"kind":"door.turn","at":1798913646915,"data":{"requestId":"r1","state":"queued"}}');
INSERT INTO "entries" VALUES(4,0,'"door.turn"',1,'{"id":4,"kind":"door.turn","at":1798913646915,"data":{"requestId":"r1","state":"running"}}');
INSERT INTO "entries" VALUES(5,1,'"pi.user"',NULL,'{"id":5,"kind":"pi.user","at":1798913646915,"model":[{"role":"user","content":"think hello"}]}');
INSERT INTO "entries" VALUES(6,1,'"pi.assistant"',NULL,'{"id":6,"kind":"pi.assistant","at":1798913651498,"model":[{"role":"assistant","content":[{"type":"thinking","thinking":"let me see"},{"type":"text","text":"got: hello"}],"stopReason":"stop","model":"anthropic:scripted","usage":{"input":100,"output":10,"cacheRead":0,"cacheWrite":0,"totalTokens":110},"providerMessage":{"parts":[{"content":"let me see","signature":"c2lnbmVk","provider_name":"anthropic","part_kind":"thinking"},{"content":"got: hello","part_kind":"text"}],"usage":{"input_tokens":100,"cache_write_tokens":0,"cache_write_1h_tokens":0,"cache_read_tokens":0,"output_tokens":10,"output_reasoning_tokens":0,"input_audio_tokens":0,"cache_audio_read_tokens":0,"output_audio_tokens":0,"audio_seconds":0.0,"details":{"input_tokens":100,"output_tokens":10}},"model_name":"scripted","timestamp":"2027-01-02T18:14:11.403065Z","request_timestamp":"2027-01-02T18:14:11.131110Z","duration":"PT0.275109S","kind":"response","provider_name":"anthropic","provider_url":"http://127.0.0.1:46667","provider_details":{"finish_reason":"end_turn"},"provider_response_id":"msg","finish_reason":"stop","state":"complete"}}]}');
INSERT INTO "entries" VALUES(7,0,'"door.turn"',1,'{"id":7,"kind":"door.turn","at":1798913651498,"data":{"requestId":"r1","state":"done"}}');
INSERT INTO "entries" VALUES(8,0,'"door.input"',8,'{"id":8,"kind":"door.input","at":1798913651503,"data":{"requestId":"r2","content":"call bash {\"command\": \"echo hi\"}","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(9,0,'"door.status"',8,'{"id":9,"kind":"door.status","at":1798913651503,"data":{"requestId":"r2","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(10,0,'"door.turn"',8,'{"id":10,"kind":"door.turn","at":1798913651503,"data":{"requestId":"r2","state":"queued"}}');
INSERT INTO "entries" VALUES(11,0,'"door.turn"',8,'{"id":11,"kind":"door.turn","at":1798913651503,"data":{"requestId":"r2","state":"running"}}');
INSERT INTO "entries" VALUES(12,1,'"pi.user"',NULL,'{"id":12,"kind":"pi.user","at":1798913651503,"model":[{"role":"user","content":"call bash {\"command\": \"echo hi\"}"}]}');
INSERT INTO "entries" VALUES(13,1,'"pi.assistant"',NULL,'{"id":13,"kind":"pi.assistant","at":1798913651519,"model":[{"role":"assistant","content":[{"type":"toolCall","id":"call_3_0","name":"bash","arguments":{"command":"echo hi"}}],"stopReason":"toolUse","model":"anthropic:scripted","usage":{"input":100,"output":10,"cacheRead":0,"cacheWrite":0,"totalTokens":110}}]}');
INSERT INTO "entries" VALUES(14,0,'"door.effect"',8,'{"id":14,"kind":"door.effect","at":1798913651522,"data":{"requestId":"r2","name":"tool-bash-1.1","phase":"started"}}');
INSERT INTO "entries" VALUES(15,0,'"door.effect"',8,'{"id":15,"kind":"door.effect","at":1798913651536,"data":{"requestId":"r2","name":"tool-bash-1.1","phase":"done"}}');
INSERT INTO "entries" VALUES(16,1,'"pi.tool-result"',NULL,'{"id":16,"kind":"pi.tool-result","at":1798913651538,"model":[{"role":"toolResult","toolCallId":"call_3_0","toolName":"bash","content":[{"type":"text","text":"hi\n"}],"isError":false}]}');
INSERT INTO "entries" VALUES(17,1,'"pi.assistant"',NULL,'{"id":17,"kind":"pi.assistant","at":1798913651554,"model":[{"role":"assistant","content":[{"type":"text","text":"got: hi\n"}],"stopReason":"stop","model":"anthropic:scripted","usage":{"input":100,"output":10,"cacheRead":0,"cacheWrite":0,"totalTokens":110}}]}');
INSERT INTO "entries" VALUES(18,0,'"door.turn"',8,'{"id":18,"kind":"door.turn","at":1798913651554,"data":{"requestId":"r2","state":"done"}}');
CREATE TABLE half (seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, pieces TEXT NOT NULL);
CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "notes" VALUES('"models"','["anthropic:scripted"]');
INSERT INTO "notes" VALUES('"model.tokens"','330');
CREATE TABLE parks (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    requested INTEGER NOT NULL,
    resolved INTEGER NOT NULL,
    PRIMARY KEY (id, kind)
) WITHOUT ROWID;
CREATE TABLE requests (
    seq INTEGER PRIMARY KEY,         -- the id of its first door.input
    request_id TEXT NOT NULL UNIQUE,
    input INTEGER NOT NULL,          -- the id of its newest door.input
    digest BLOB NOT NULL,
    when_busy TEXT NOT NULL,
    status TEXT NOT NULL,
    message TEXT,
    state TEXT,
    position INTEGER NOT NULL,       -- its place in the queue
    parent INTEGER,                  -- for a steer, the turn that read it
    answer INTEGER,
    turn TEXT,                       -- what clients see beside the state
    notes TEXT,                      -- what only the runner needs
    open INTEGER NOT NULL
);
INSERT INTO "requests" VALUES(1,'r1',1,X'7F1F43A4D5C15BE26244615408DB90A1','followUp','ACCEPTED',NULL,'done',1,NULL,6,NULL,NULL,0);
INSERT INTO "requests" VALUES(8,'r2',8,X'2E8F91807A302D933D16CC94BEA68E32','followUp','ACCEPTED',NULL,'done',8,NULL,17,NULL,NULL,0);
CREATE TABLE run (
    name TEXT NOT NULL,              -- null, as JSON, when the directory's name is the id
    generation INTEGER NOT NULL,
    status TEXT NOT NULL,
    detail TEXT NOT NULL,
    holder TEXT NOT NULL,
    address TEXT NOT NULL,           -- outlives the holder, so that a client can wake a parked run
    wake_at INTEGER,                 -- the app's own deadline
    changed_at INTEGER NOT NULL
);
INSERT INTO "run" VALUES('null',1,'sleeping','null','null','"http://127.0.0.1:40169"',NULL,1798913651557);
CREATE TABLE running_effects (
    request INTEGER NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (request, name)
) WITHOUT ROWID;
CREATE TABLE steps (
    request INTEGER NOT NULL,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    inside TEXT NOT NULL,            -- the step from whose function this one was called
    value TEXT NOT NULL,
    UNIQUE (request, name)
);
CREATE INDEX entries_of_request ON entries (request) WHERE request IS NOT NULL;
CREATE INDEX messages ON entries (family) WHERE family = 1;
CREATE INDEX app_entries ON entries (kind) WHERE family = 2;
CREATE INDEX open_requests ON requests (position) WHERE open;
CREATE INDEX open_asks ON asks (request) WHERE state = 'open';
CREATE INDEX open_parks ON parks (kind) WHERE requested > resolved;
COMMIT;
