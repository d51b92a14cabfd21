-- As format 2 wrote it. Never regenerate this: it stands for stores in the field.
PRAGMA application_id = 1397247572;
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE drained (node TEXT PRIMARY KEY, note TEXT NOT NULL);
CREATE TABLE environments (submission INTEGER PRIMARY KEY, by_kind TEXT NOT NULL);
CREATE TABLE jobs (
        submission INTEGER NOT NULL,
        task INTEGER NOT NULL,
        fate TEXT,
        eligible_s REAL,
        start_s REAL,
        end_s REAL,
        ran_s REAL NOT NULL,
        served_s REAL NOT NULL,
        done REAL,
        runs INTEGER NOT NULL,
        preemptions INTEGER NOT NULL,
        retries_used INTEGER NOT NULL,
        exit_code INTEGER,
        error TEXT NOT NULL,
        kind TEXT,
        devices TEXT NOT NULL,
        PRIMARY KEY (submission, task)
    ) WITHOUT ROWID;
INSERT INTO "jobs" VALUES(1,-1,NULL,1767225600.0,1.79822402929874491689e+09,NULL,0.0,0.0,NULL,1,0,0,NULL,'','nvidia-gpu','a:0');
INSERT INTO "jobs" VALUES(2,-1,NULL,1767225600.0,NULL,NULL,0.0,0.0,NULL,0,0,0,NULL,'',NULL,'');
CREATE TABLE next_run (id INTEGER NOT NULL);
INSERT INTO "next_run" VALUES(2);
CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        start TEXT NOT NULL,
        nodes TEXT NOT NULL,
        start_s REAL NOT NULL,
        stopping INTEGER NOT NULL
    );
INSERT INTO "runs" VALUES(1,'{"run_id":1,"job_id":"1","config":["nvidia-gpu",[1],1000,0,0,[-1,""]],"placement":[[0,[0]]],"batch_size":null,"sample":null,"packed":false,"route":null}','["a"]',1.79822402929874491689e+09,0);
CREATE TABLE submissions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        uid INTEGER NOT NULL,
        user TEXT NOT NULL,
        team TEXT NOT NULL,
        submit_s REAL NOT NULL,
        tasks INTEGER NOT NULL,
        body TEXT NOT NULL,
        key TEXT,
        digest BLOB
    , origin TEXT, request TEXT);
INSERT INTO "submissions" VALUES(1,-1,'default','default',1767225600.0,1,'{"command":["-"],"workdir":"/","name":"first"}',NULL,NULL,'default/pod/ddf0b356-96aa-4c65-aef6-3252b37aa101','nvidia-gpu:1');
INSERT INTO "submissions" VALUES(2,-1,'default','default',1767225600.0,1,'{"command":["-"],"workdir":"/","name":"second"}',NULL,NULL,'default/pod/60a70cd4-bcef-426c-b28d-e5fc3704ab2a','nvidia-gpu:1');
CREATE TABLE usage (
        day INTEGER NOT NULL,
        user TEXT NOT NULL,
        team TEXT NOT NULL,
        kind TEXT NOT NULL,
        device_s REAL NOT NULL,
        PRIMARY KEY (day, user, team, kind)
    ) WITHOUT ROWID;
CREATE UNIQUE INDEX keys ON submissions (uid, key) WHERE key IS NOT NULL;
CREATE INDEX ends ON jobs (end_s);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('submissions',2);
COMMIT;
