-- Installs mycache's functions. Copy libmycache_udf.so into the server's plugin_dir first.
-- Nothing here is logged: a replica that lacks the library would stop at CREATE FUNCTION.
SET SESSION sql_log_bin = 0;
SET @mycache_is_new = NOT EXISTS (SELECT 1 FROM mysql.func WHERE name = 'mycache_hook');
CREATE FUNCTION IF NOT EXISTS mycache_hook RETURNS INTEGER SONAME 'libmycache_udf.so';
CREATE FUNCTION IF NOT EXISTS mycache_invalidate RETURNS INTEGER SONAME 'libmycache_udf.so';
CREATE FUNCTION IF NOT EXISTS redis_hset RETURNS INTEGER SONAME 'libmycache_udf.so';
CREATE FUNCTION IF NOT EXISTS redis_set RETURNS INTEGER SONAME 'libmycache_udf.so';
CREATE FUNCTION IF NOT EXISTS redis_del RETURNS INTEGER SONAME 'libmycache_udf.so';
CREATE FUNCTION IF NOT EXISTS redis_get RETURNS STRING SONAME 'libmycache_udf.so';
-- A trigger that the server opened while the function was missing never finds it, so older ones are distrusted.
DO IF(@mycache_is_new, mycache_hook('installed'), 0);
