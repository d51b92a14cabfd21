-- As format 2 wrote it. Never regenerate this: it stands for stores in the field.
PRAGMA application_id = 1397247572;
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE drained (node TEXT PRIMARY KEY, note TEXT NOT NULL);
CREATE TABLE environments (submission INTEGER PRIMARY KEY, by_kind TEXT NOT NULL);
INSERT INTO "environments" VALUES(1,'{"": {"PATH": "/usr/bin:/bin"}}');
INSERT INTO "environments" VALUES(2,'{"": {"PATH": "/usr/bin:/bin", "GREETING": "hello"}}');
INSERT INTO "environments" VALUES(3,'{"": {"PATH": "/usr/bin:/bin"}, "a100": {"A": "1"}}');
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
INSERT INTO "jobs" VALUES(1,-1,NULL,1.79822402477605533597e+09,1.79822402477605533597e+09,NULL,0.0,0.0,NULL,1,0,0,NULL,'','a100','a100-0:0 a100-0:1');
INSERT INTO "jobs" VALUES(2,-1,NULL,NULL,NULL,NULL,0.0,0.0,NULL,0,0,0,NULL,'',NULL,'');
INSERT INTO "jobs" VALUES(3,0,'held',NULL,NULL,NULL,0.0,0.0,NULL,0,0,0,NULL,'',NULL,'');
INSERT INTO "jobs" VALUES(3,1,'held',NULL,NULL,NULL,0.0,0.0,NULL,0,0,0,NULL,'',NULL,'');
CREATE TABLE next_run (id INTEGER NOT NULL);
INSERT INTO "next_run" VALUES(2);
CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        start TEXT NOT NULL,
        nodes TEXT NOT NULL,
        start_s REAL NOT NULL,
        stopping INTEGER NOT NULL
    );
INSERT INTO "runs" VALUES(1,'{"run_id":1,"job_id":"1","config":["a100",[2],1000,0,0,[-1,""]],"placement":[[0,[0,1]]],"batch_size":null,"sample":null,"packed":false,"route":null}','["a100-0"]',1.79822402477605533597e+09,0);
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
INSERT INTO "submissions" VALUES(1,0,'root','',1.79822402477605533597e+09,1,'{"command":["sh","-c","until [ -e go ]; do sleep 0.1; done; exit 7"],"workdir":"/","name":"train","devices":2,"time_limit_s":600.0}','9f07ac53f8e54cd90e5c5eba01320d8b',X'79BA3BAB5EA80E2FE244FBBF1480F6543BE579DDBC9BA5D0A5EBFABFC6614064',NULL,NULL);
INSERT INTO "submissions" VALUES(2,0,'root','',1.79822402479546570772e+09,1,'{"command":["sh","-c","echo $GREETING"],"workdir":"/","name":"rescue","dependencies":[{"condition":"afternotok","job":"1"}]}','9ade2a6bc39e705149899da1dad1531e',X'097FEAC8D0CF983636E11F9D5C984C6C705DCD79F954DD6CBE56637905E750EE',NULL,NULL);
INSERT INTO "submissions" VALUES(3,0,'root','vision',1.79822402480325126651e+09,2,'{"command":["true"],"workdir":"/","name":"sweep","team":"vision","kinds":{"a100":{"devices":1,"command":["true","fast"],"sample":["true","{fraction}"],"cpus":0.5,"memory_mib":10}},"max_devices":2,"cpus":0.5,"memory_mib":10,"device_memory_mib":1000,"time_limit_s":60.0,"priority":-1,"preemptible":true,"signal":"USR1","recipient":"command","grace_s":5.0,"pack":true,"sample":["true"],"model":"ResNet-50","batch_size":32,"max_batch_size":64,"max_batch_per_device":32,"steps":100,"output":"/dev/null","array":[0],"throttle":1,"retries":1,"hold":true}','sweep-1',X'63BE236AB8DE327058728EDE1A4813C3D97CC4C7C86C2BBB6214ECAA987C26DD',NULL,NULL);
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
INSERT INTO "sqlite_sequence" VALUES('submissions',3);
COMMIT;
