-- Brings console.sqlite from format version 1 to 2.

ALTER TABLE meta RENAME TO old_meta;
ALTER TABLE groups ADD COLUMN resolved_at DOUBLE PRECISION;
ALTER TABLE groups ADD COLUMN resolved_up_to BIGINT NOT NULL DEFAULT 0;
ALTER TABLE groups ADD COLUMN confirmed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE groups ADD COLUMN failed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE facets ADD COLUMN severity BIGINT NOT NULL DEFAULT 0;
ALTER TABLE audit ADD COLUMN earlier TEXT NOT NULL DEFAULT '';
DROP INDEX entries_by_match;

CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE instances (id TEXT PRIMARY KEY, last_seen DOUBLE PRECISION, report TEXT);
CREATE TABLE logins (token_hash TEXT PRIMARY KEY, expires DOUBLE PRECISION, data TEXT);
CREATE TABLE submissions (key TEXT PRIMARY KEY, time DOUBLE PRECISION NOT NULL, location TEXT NOT NULL);

CREATE TABLE findings (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    finding_id TEXT NOT NULL UNIQUE,
    group_id BIGINT NOT NULL,
    project TEXT NOT NULL,
    pattern_id TEXT NOT NULL,
    severity BIGINT NOT NULL,
    outcome TEXT NOT NULL,
    run TEXT NOT NULL,
    user_name TEXT NOT NULL,
    trace_id TEXT NOT NULL,
    span_id TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    received DOUBLE PRECISION NOT NULL,
    place TEXT NOT NULL,
    finding TEXT NOT NULL
);
CREATE INDEX findings_by_arrival ON findings (received, id, severity);
CREATE INDEX findings_by_project ON findings (project, received, id, severity, pattern_id);
CREATE INDEX findings_by_pattern ON findings (pattern_id, received, id, severity);
CREATE INDEX findings_by_user ON findings (user_name, received, id, severity, pattern_id);
CREATE INDEX findings_by_run ON findings (run, time, id);
CREATE INDEX findings_by_trace ON findings (trace_id);
CREATE INDEX findings_by_group ON findings (group_id, severity, id);
CREATE INDEX findings_confirmed ON findings (group_id, severity, id) WHERE outcome = 'confirmed';

CREATE TABLE runs (
    run TEXT NOT NULL,
    project TEXT NOT NULL,
    user_name TEXT NOT NULL,
    severity BIGINT NOT NULL,
    findings BIGINT NOT NULL,
    first_call DOUBLE PRECISION NOT NULL,
    last_call DOUBLE PRECISION NOT NULL,
    last_seen DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (run, project)
);
CREATE INDEX runs_by_arrival ON runs (last_seen, severity);
CREATE INDEX runs_by_project ON runs (project, last_seen, severity);
CREATE INDEX runs_by_user ON runs (user_name, last_seen, severity);

CREATE TABLE rule_matches (match_key TEXT PRIMARY KEY, matches BIGINT NOT NULL, last_match DOUBLE PRECISION NOT NULL);

INSERT INTO meta SELECT 'recording_since', recording_since FROM old_meta;

-- A sample had no id, and its run is its trace.
INSERT INTO findings
SELECT s.id, 'sample-' || s.id, g.id, g.project, g.pattern_id, s.severity, json_extract(s.finding, '$.outcome'),
    s.trace_id, '', s.trace_id, s.span_id, s.time, s.time, '{}', s.finding
FROM samples s JOIN groups g ON g.id = s.group_id;

INSERT INTO runs
SELECT run, project, '', max(severity), count(*), min(time), max(time), max(time) FROM findings GROUP BY run, project;

INSERT INTO rule_matches SELECT pattern_id, sum(events), max(last_seen) FROM groups GROUP BY pattern_id;

UPDATE groups SET
    confirmed = (SELECT count(*) FROM findings WHERE group_id = groups.id AND outcome = 'confirmed'),
    failed = (SELECT count(*) FROM findings WHERE group_id = groups.id AND outcome = 'failed');
UPDATE groups SET resolved_up_to = (SELECT coalesce(max(id), 0) FROM findings) WHERE resolved = 1;
UPDATE facets SET severity = (SELECT severity FROM groups WHERE id = group_id);

DROP TABLE samples;
DROP TABLE old_meta
