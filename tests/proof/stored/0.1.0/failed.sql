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
INSERT INTO "entries" VALUES(1,0,'"door.input"',1,'{"id":1,"kind":"door.input","at":1798913639199,"data":{"requestId":"r","content":"fail","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(2,0,'"door.status"',1,'{"id":2,"kind":"door.status","at":1798913639199,"data":{"requestId":"r","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(3,0,'"door.turn"',1,'{"id":3,"kind":"door.turn","at":1798913639199,"data":{"requestId":"r","state":"queued"}}');
INSERT INTO "entries" VALUES(4,0,'"door.turn"',1,'{"id":4,"kind":"door.turn","at":1798913639199,"data":{"requestId":"r","state":"running"}}');
INSERT INTO "entries" VALUES(5,1,'"pi.user"',NULL,'{"id":5,"kind":"pi.user","at":1798913639199,"model":[{"role":"user","content":"fail"}]}');
INSERT INTO "entries" VALUES(6,0,'"door.effect"',1,'{"id":6,"kind":"door.effect","at":1798913639205,"data":{"requestId":"r","name":"pay","phase":"started"}}');
INSERT INTO "entries" VALUES(7,0,'"door.effect"',1,'{"id":7,"kind":"door.effect","at":1798913639209,"data":{"requestId":"r","name":"pay","phase":"done"}}');
INSERT INTO "entries" VALUES(8,0,'"door.turn"',1,'{"id":8,"kind":"door.turn","at":1798913639215,"data":{"requestId":"r","state":"failed","reason":"error","message":"StepFailed: ''work'' failed with ValueError: no"}}');
CREATE TABLE half (seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, pieces TEXT NOT NULL);
CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL);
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
INSERT INTO "requests" VALUES(1,'r',1,X'7C042743A99777C642431C2F4E1F312B','followUp','ACCEPTED',NULL,'failed',1,NULL,NULL,'{"reason":"error","message":"StepFailed: ''work'' failed with ValueError: no"}','{"replay":true,"said":true,"steps":true}',0);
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
INSERT INTO "run" VALUES('null',1,'sleeping','null','null','"http://127.0.0.1:38089"',NULL,1798913639219);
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
INSERT INTO "steps" VALUES(1,'"pay"','effect','done','null','"pay"');
INSERT INTO "steps" VALUES(1,'"work"','step','failed','null','{"type":"ValueError","message":"no"}');
CREATE INDEX entries_of_request ON entries (request) WHERE request IS NOT NULL;
CREATE INDEX messages ON entries (family) WHERE family = 1;
CREATE INDEX app_entries ON entries (kind) WHERE family = 2;
CREATE INDEX open_requests ON requests (position) WHERE open;
CREATE INDEX open_asks ON asks (request) WHERE state = 'open';
CREATE INDEX open_parks ON parks (kind) WHERE requested > resolved;
COMMIT;
UPDATE steps SET rowid = 3 WHERE rowid = 2;
UPDATE steps SET rowid = 2 WHERE rowid = 1;
