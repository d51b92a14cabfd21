-- As format 3 wrote it. Never regenerate this: it stands for stores in the field.
PRAGMA application_id = 1397247572;
PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE drained (node TEXT PRIMARY KEY, note TEXT NOT NULL);
INSERT INTO "drained" VALUES('a100-0','');
CREATE TABLE environments (submission INTEGER PRIMARY KEY, by_kind TEXT NOT NULL);
INSERT INTO "environments" VALUES(2,'{"": {"PATH": "/usr/bin:/bin"}, "*": {}, "#!": {"./job.sh": "IyEvYmluL3NoCg=="}}');
INSERT INTO "environments" VALUES(3,'{"": {}, "*": {}, "#!": {}}');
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
INSERT INTO "jobs" VALUES(1,-1,'finished',1.79863155074729824068e+09,1.79863155074729824068e+09,1.79863155076306128503e+09,900.0,900.0,NULL,1,0,0,0,'','a100','a100-0:0');
INSERT INTO "jobs" VALUES(2,-1,NULL,1.79863155113336968416e+09,1.79863155113336968416e+09,NULL,1.0,1.0,0.5,2,0,0,NULL,'','v100','v100-0:0');
INSERT INTO "jobs" VALUES(3,0,'held',NULL,NULL,NULL,0.0,0.0,NULL,0,0,0,NULL,'',NULL,'');
INSERT INTO "jobs" VALUES(3,1,'held',NULL,NULL,NULL,0.0,0.0,NULL,0,0,0,NULL,'',NULL,'');
CREATE TABLE last_commit (entry TEXT NOT NULL);
INSERT INTO "last_commit" VALUES('{"version":1,"store":{"name":"0df93c1cd0dd425e805354afbd47bd0b","last_job":0,"next_run":1},"number":8,"checkpointed":3,"clock":[1798631551.1449797,25530.531227385,"00000000-0000-0000-0000-000000000000"],"last_job":3,"next_run":4,"changes":[{"table":"submissions","columns":["id","uid","user","team","submit_s","tasks","body","key","digest","origin","request"],"rows":[[3,0,"me","",1798631551.1449797,2,"{\"command\":[\"true\"],\"workdir\":\"/\",\"slurm_env\":{\"SLURM_ARRAY_TASK_MAX\":\"1\"},\"array\":[0],\"singleton\":true,\"hold\":true}",null,null,null,null]],"deleted":false},{"table":"jobs","columns":["submission","task","fate","eligible_s","start_s","end_s","ran_s","served_s","done","runs","preemptions","retries_used","exit_code","error","kind","devices"],"rows":[[3,0,"held",null,null,null,0.0,0.0,null,0,0,0,null,"",null,""],[3,1,"held",null,null,null,0.0,0.0,null,0,0,0,null,"",null,""]],"deleted":false}],"clock_step_s":0.0}');
CREATE TABLE learned (subject TEXT PRIMARY KEY, lesson TEXT NOT NULL);
INSERT INTO "learned" VALUES('["durations", true, ["me", null, null, [1]]]','[[900.0],[900.0],true,null]');
INSERT INTO "learned" VALUES('["durations", true, null]','[[900.0],[900.0],true,null]');
INSERT INTO "learned" VALUES('["durations", true, ["me", null, null, [1], "plain"]]','[[900.0],[900.0],true,["a100",900.0]]');
INSERT INTO "learned" VALUES('["durations", true, ["me", "plain"]]','[[900.0],[900.0],true,null]');
INSERT INTO "learned" VALUES('["durations", true, "me"]','[[900.0],[900.0],true,null]');
INSERT INTO "learned" VALUES('["job", "2"]','[{},[],[[[["a100",[1],1000,0,0,[-1,""]],64],[400.0,0.05,5]],[[["v100",[1],1000,0,0,[-1,""]],64],[800.0,0.05,5]]],null]');
INSERT INTO "learned" VALUES('["traffic", ["me", "resnet50", 64, 1]]','[100.0,[[60.0,40.0,1.0,"ring",1,null]]]');
INSERT INTO "learned" VALUES('["kinds", "me"]','[{"v100":-0.18579893789870924,"a100":0.18579893789870924},{"v100":1.0,"a100":1.0}]');
INSERT INTO "learned" VALUES('["pairs", ["me", "resnet50", 64]]','[[[["me","resnet50",64],"a100",0.7]],{"suffers":[0.1499999999999999,1],"hurts":[0.1499999999999999,1]}]');
INSERT INTO "learned" VALUES('["training", ["me", "resnet50", ""]]','[[[[["a100",64,1,1],1],[160.0]],[[["v100",64,1,1],1],[79.99999999999999]]],null]');
CREATE TABLE next_run (id INTEGER NOT NULL);
INSERT INTO "next_run" VALUES(4);
CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        start TEXT NOT NULL,
        nodes TEXT NOT NULL,
        start_s REAL NOT NULL,
        stopping INTEGER NOT NULL
    );
INSERT INTO "runs" VALUES(3,'{"run_id":3,"job_id":"2","config":["v100",[1],1000,0,0,[-1,""]],"placement":[[1,[0]]],"batch_size":64,"sample":null,"packed":false,"route":null}','["v100-0"]',1.7986315511421840191e+09,0);
CREATE TABLE steps (
        submission INTEGER NOT NULL,
        task INTEGER,
        time_s REAL NOT NULL,
        event TEXT NOT NULL,
        devices TEXT,
        outcome TEXT,
        cause TEXT
    );
INSERT INTO "steps" VALUES(1,-1,1.79863155074729824068e+09,'start','a100-0:0',NULL,NULL);
INSERT INTO "steps" VALUES(1,-1,1.79863155076309370991e+09,'exit',NULL,'completed',NULL);
INSERT INTO "steps" VALUES(1,-1,1.79863155076309370991e+09,'finished',NULL,NULL,NULL);
INSERT INTO "steps" VALUES(2,-1,1.79863155113336968416e+09,'start','a100-0:0',NULL,NULL);
INSERT INTO "steps" VALUES(2,-1,1.7986315511421840191e+09,'exit',NULL,'lost',NULL);
INSERT INTO "steps" VALUES(2,-1,1.7986315511421840191e+09,'start','v100-0:0',NULL,NULL);
CREATE TABLE submissions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        uid INTEGER NOT NULL,
        user TEXT NOT NULL,
        team TEXT NOT NULL,
        submit_s REAL NOT NULL,
        tasks INTEGER NOT NULL,
        body TEXT NOT NULL,
        key TEXT,
        digest BLOB,
        origin TEXT,
        request TEXT
    );
INSERT INTO "submissions" VALUES(1,0,'me','',1.79863155074729824068e+09,1,'{"command":["true"],"workdir":"/","name":"plain"}','first','0a08f3a781d0f6f92133cd75a211db13086fe2bec8166e912248d831899ef53944136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a',NULL,NULL);
INSERT INTO "submissions" VALUES(2,0,'me','',1.79863155113336968416e+09,1,'{"command":["./job.sh"],"workdir":"/","umask":63,"preemptible":true,"model":"resnet50","batch_size":64,"steps":1000}',NULL,NULL,NULL,NULL);
INSERT INTO "submissions" VALUES(3,0,'me','',1.79863155114497971537e+09,2,'{"command":["true"],"workdir":"/","slurm_env":{"SLURM_ARRAY_TASK_MAX":"1"},"array":[0],"singleton":true,"hold":true}',NULL,NULL,NULL,NULL);
CREATE TABLE usage (
        day INTEGER NOT NULL,
        user TEXT NOT NULL,
        team TEXT NOT NULL,
        kind TEXT NOT NULL,
        device_s REAL NOT NULL,
        PRIMARY KEY (day, user, team, kind)
    ) WITHOUT ROWID;
INSERT INTO "usage" VALUES(20817,'me','','a100',901.0);
CREATE UNIQUE INDEX keys ON submissions (uid, key) WHERE key IS NOT NULL;
CREATE INDEX ends ON jobs (end_s);
CREATE INDEX steps_of_jobs ON steps (submission, task);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('submissions',3);
COMMIT;
