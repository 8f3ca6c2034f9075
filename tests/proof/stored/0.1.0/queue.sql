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
INSERT INTO "asks" VALUES('"ask-8"',1,'"go"','open','{"id":"ask-8","requestId":"r","question":"Go on?"}',NULL);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    family INTEGER NOT NULL,
    kind TEXT NOT NULL,
    request INTEGER,
    json TEXT NOT NULL               -- the whole entry, as it is served
);
INSERT INTO "entries" VALUES(1,0,'"door.input"',1,'{"id":1,"kind":"door.input","at":1798913644727,"data":{"requestId":"r","content":"ask","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(2,0,'"door.status"',1,'{"id":2,"kind":"door.status","at":1798913644727,"data":{"requestId":"r","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(3,0,'"door.turn"',1,'{"id":3,"kind":"door.turn","at":1798913644727,"data":{"requestId":"r","state":"queued"}}');
INSERT INTO "entries" VALUES(4,0,'"door.turn"',1,'{"id":4,"kind":"door.turn","at":1798913644727,"data":{"requestId":"r","state":"running"}}');
INSERT INTO "entries" VALUES(5,1,'"pi.user"',NULL,'{"id":5,"kind":"pi.user","at":1798913644727,"model":[{"role":"user","content":"ask"}]}');
INSERT INTO "entries" VALUES(6,0,'"door.effect"',1,'{"id":6,"kind":"door.effect","at":1798913644730,"data":{"requestId":"r","name":"pay","phase":"started"}}');
INSERT INTO "entries" VALUES(7,0,'"door.effect"',1,'{"id":7,"kind":"door.effect","at":1798913644734,"data":{"requestId":"r","name":"pay","phase":"done"}}');
INSERT INTO "entries" VALUES(8,0,'"door.ask"',1,'{"id":8,"kind":"door.ask","at":1798913644735,"data":{"phase":"requested","id":"ask-8","requestId":"r","question":"Go on?"}}');
INSERT INTO "entries" VALUES(9,0,'"door.turn"',1,'{"id":9,"kind":"door.turn","at":1798913644735,"data":{"requestId":"r","state":"waiting"}}');
INSERT INTO "entries" VALUES(10,0,'"door.input"',10,'{"id":10,"kind":"door.input","at":1798913644739,"data":{"requestId":"q1","content":"first","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(11,0,'"door.status"',10,'{"id":11,"kind":"door.status","at":1798913644739,"data":{"requestId":"q1","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(12,0,'"door.turn"',10,'{"id":12,"kind":"door.turn","at":1798913644739,"data":{"requestId":"q1","state":"queued"}}');
INSERT INTO "entries" VALUES(13,0,'"door.input"',13,'{"id":13,"kind":"door.input","at":1798913644744,"data":{"requestId":"q2","content":"second","whenBusy":"followUp","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(14,0,'"door.status"',13,'{"id":14,"kind":"door.status","at":1798913644744,"data":{"requestId":"q2","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(15,0,'"door.turn"',13,'{"id":15,"kind":"door.turn","at":1798913644744,"data":{"requestId":"q2","state":"queued"}}');
INSERT INTO "entries" VALUES(16,0,'"door.input"',16,'{"id":16,"kind":"door.input","at":1798913644748,"data":{"requestId":"s","content":"steer","whenBusy":"steer","status":"ADMITTED"}}');
INSERT INTO "entries" VALUES(17,0,'"door.status"',16,'{"id":17,"kind":"door.status","at":1798913644748,"data":{"requestId":"s","status":"ACCEPTED"}}');
INSERT INTO "entries" VALUES(18,0,'"door.turn"',16,'{"id":18,"kind":"door.turn","at":1798913644748,"data":{"requestId":"s","state":"queued"}}');
CREATE TABLE half (seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, pieces TEXT NOT NULL);
CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE parks (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    requested INTEGER NOT NULL,
    resolved INTEGER NOT NULL,
    PRIMARY KEY (id, kind)
) WITHOUT ROWID;
INSERT INTO "parks" VALUES('"door.ask"','"ask-8"',8,0);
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
INSERT INTO "requests" VALUES(1,'r',1,X'BA376942177B347171C188B2F392BBEB','followUp','ACCEPTED',NULL,'waiting',1,NULL,NULL,NULL,'{"replay":true,"said":true,"steps":true}',1);
INSERT INTO "requests" VALUES(10,'q1',10,X'1F303462FE1B5048BDBE136A4F54871F','followUp','ACCEPTED',NULL,'queued',10,NULL,NULL,NULL,NULL,1);
INSERT INTO "requests" VALUES(13,'q2',13,X'039CD2F331927142418DC056BE8A01B1','followUp','ACCEPTED',NULL,'queued',13,NULL,NULL,NULL,NULL,1);
INSERT INTO "requests" VALUES(16,'s',16,X'8662A5BF13478AA89CD37D7125854770','steer','ACCEPTED',NULL,'queued',16,NULL,NULL,NULL,NULL,1);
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
INSERT INTO "run" VALUES('null',1,'sleeping','null','null','"http://127.0.0.1:41571"',NULL,1798913644753);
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
INSERT INTO "steps" VALUES(1,'"go"','ask','started','null','{"id":"ask-8","question":"Go on?"}');
CREATE INDEX entries_of_request ON entries (request) WHERE request IS NOT NULL;
CREATE INDEX messages ON entries (family) WHERE family = 1;
CREATE INDEX app_entries ON entries (kind) WHERE family = 2;
CREATE INDEX open_requests ON requests (position) WHERE open;
CREATE INDEX open_asks ON asks (request) WHERE state = 'open';
CREATE INDEX open_parks ON parks (kind) WHERE requested > resolved;
COMMIT;
UPDATE steps SET rowid = 3 WHERE rowid = 2;
UPDATE steps SET rowid = 2 WHERE rowid = 1;
