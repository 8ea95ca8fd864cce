-- Emits `job.changed` to the feeds of the job's user.
CREATE FUNCTION announce_job_v1() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM emit_event_v1(
        'job.changed',
        coalesce(NEW.user_id, OLD.user_id),
        jsonb_build_object('job_id', coalesce(NEW.id, OLD.id))
    );
    RETURN NULL;
END $$;
