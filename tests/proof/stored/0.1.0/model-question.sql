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
INSERT INTO "asks" VALUES('"ask-14"',8,'"ask-1.1"','open','{"id":"ask-14","requestId":"r","question":"Which?"}',NULL);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    family INTEGER NOT NULL,
    kind TEXT NOT NULL,
    request INTEGER,
    json TEXT NOT NULL               -- the whole entry, as it is served
);
INSERT INTO "entries" VALUES(1,0,'"door.input"',1,'{"id":1,"kind":"door.input","at":1798913658311,"data":{"requestId":"r1","content":"hello","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(2,0,'"door.status"',1,'{"id":2,"kind":"door.status","at":1798913658311,"data":{"requestId":"r1","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(3,0,'"door.turn"',1,'{"id":3,"kind":"door.turn","at":1798913658311,"data":{"requestId":"r1","state":"queued"}}');
INSERT INTO "entries" VALUES(4,0,'"door.turn"',1,'{"id":4,"kind":"door.turn","at":1798913658311,"data":{"requestId":"r1","state":"running"}}');
INSERT INTO "entries" VALUES(5,1,'"pi.user"',NULL,'{"id":5,"kind":"pi.user","at":1798913658311,"model":[{"role":"user","content":"hello"}]}');
INSERT INTO "entries" VALUES(6,1,'"pi.assistant"',NULL,'{"id":6,"kind":"pi.assistant","at":1798913662425,"model":[{"role":"assistant","content":[{"type":"text","text":"got: hello"}],"stopReason":"stop","model":"anthropic:scripted","usage":{"input":100,"output":10,"cacheRead":0,"cacheWrite":0,"totalTokens":110}}]}');
INSERT INTO "entries" VALUES(7,0,'"door.turn"',1,'{"id":7,"kind":"door.turn","at":1798913662425,"data":{"requestId":"r1","state":"done"}}');
INSERT INTO "entries" VALUES(8,0,'"door.input"',8,'{"id":8,"kind":"door.input","at":1798913662427,"data":{"requestId":"r","content":"call ask_user {\"question\": \"Which?\"}","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(9,0,'"door.status"',8,'{"id":9,"kind":"door.status","at":1798913662427,"data":{"requestId":"r","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(10,0,'"door.turn"',8,'{"id":10,"kind":"door.turn","at":1798913662427,"data":{"requestId":"r","state":"queued"}}');
INSERT INTO "entries" VALUES(11,0,'"door.turn"',8,'{"id":11,"kind":"door.turn","at":1798913662427,"data":{"requestId":"r","state":"running"}}');
INSERT INTO "entries" VALUES(12,1,'"pi.user"',NULL,'{"id":12,"kind":"pi.user","at":1798913662427,"model":[{"role":"user","content":"call ask_user {\"question\": \"Which?\"}"}]}');
INSERT INTO "entries" VALUES(13,1,'"pi.assistant"',NULL,'{"id":13,"kind":"pi.assistant","at":1798913662438,"model":[{"role":"assistant","content":[{"type":"toolCall","id":"call_3_0","name":"ask_user","arguments":{"question":"Which?"}}],"stopReason":"toolUse","model":"anthropic:scripted","usage":{"input":100,"output":10,"cacheRead":0,"cacheWrite":0,"totalTokens":110}}]}');
INSERT INTO "entries" VALUES(14,0,'"door.ask"',8,'{"id":14,"kind":"door.ask","at":1798913662439,"data":{"phase":"requested","id":"ask-14","requestId":"r","question":"Which?"}}');
INSERT INTO "entries" VALUES(15,0,'"door.turn"',8,'{"id":15,"kind":"door.turn","at":1798913662439,"data":{"requestId":"r","state":"waiting"}}');
CREATE TABLE half (seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, pieces TEXT NOT NULL);
CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "notes" VALUES('"models"','["anthropic:scripted"]');
INSERT INTO "notes" VALUES('"model.tokens"','220');
CREATE TABLE parks (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    requested INTEGER NOT NULL,
    resolved INTEGER NOT NULL,
    PRIMARY KEY (id, kind)
) WITHOUT ROWID;
INSERT INTO "parks" VALUES('"door.ask"','"ask-14"',14,0);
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
INSERT INTO "requests" VALUES(1,'r1',1,X'0C4CD6167B7A46960EF8A6C781E1FCE8','followUp','ACCEPTED',NULL,'done',1,NULL,6,NULL,NULL,0);
INSERT INTO "requests" VALUES(8,'r',8,X'8092BF91182B8B7439B456F6423A5D03','followUp','ACCEPTED',NULL,'waiting',8,NULL,13,NULL,'{"replay":true,"said":true,"steps":true}',1);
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
INSERT INTO "run" VALUES('null',1,'sleeping','null','null','"http://127.0.0.1:39881"',NULL,1798913662446);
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
INSERT INTO "steps" VALUES(8,'"model-1"','step','done','null','{"message":{"role":"assistant","content":[{"type":"toolCall","id":"call_3_0","name":"ask_user","arguments":{"question":"Which?"}}],"stopReason":"toolUse","model":"anthropic:scripted","usage":{"input":100,"output":10,"cacheRead":0,"cacheWrite":0,"totalTokens":110}},"plans":[{"verb":"ask","question":"Which?"}]}');
INSERT INTO "steps" VALUES(8,'"reply-1"','message','done','null','13');
INSERT INTO "steps" VALUES(8,'"ask-1.1"','ask','started','null','{"id":"ask-14","question":"Which?"}');
CREATE INDEX entries_of_request ON entries (request) WHERE request IS NOT NULL;
CREATE INDEX messages ON entries (family) WHERE family = 1;
CREATE INDEX app_entries ON entries (kind) WHERE family = 2;
CREATE INDEX open_requests ON requests (position) WHERE open;
CREATE INDEX open_asks ON asks (request) WHERE state = 'open';
CREATE INDEX open_parks ON parks (kind) WHERE requested > resolved;
COMMIT;
