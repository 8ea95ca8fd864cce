-- The trigger that emits `budget.reached` as a model call is billed. It knows only the limits that were set
-- through the API. The deployment's default is announced by the function that first refuses a call for it.
CREATE FUNCTION announce_spending_v1() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM announce_budgets_v1(NEW.owner, '{}');
    RETURN NULL;
END $$;
