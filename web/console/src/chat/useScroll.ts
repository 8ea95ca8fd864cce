import { useCallback, useEffect, useLayoutEffect, useRef, useState } from "react";

const NEAR_END_PX = 40;

/** Keeps a growing list at its end until the reader scrolls up, and in place when older items come in above. */
export function useScroll(firstKey: number) {
  const scroller = useRef<HTMLDivElement>(null);
  const following = useRef(true);
  const last = useRef({ top: 0, toEnd: 0 });
  const [atEnd, setAtEnd] = useState(true);

  const toEnd = useCallback(() => {
    following.current = true;
    setAtEnd(true);
    scroller.current?.scrollTo({ top: scroller.current.scrollHeight });
  }, []);

  useEffect(() => {
    const element = scroller.current as HTMLDivElement;
    const onScroll = () => {
      const { scrollTop: top, scrollHeight, clientHeight } = element;
      if (scrollHeight - top - clientHeight < NEAR_END_PX) following.current = true;
      else if (top < last.current.top) following.current = false;
      last.current = { top, toEnd: scrollHeight - top };
      setAtEnd(following.current);
    };
    // What the reader unfolds, or switches to another version, must stay in view.
    const onClick = (event: MouseEvent) => {
      if ((event.target as Element).closest("summary, .versions")) following.current = false;
    };
    const observer = new ResizeObserver(() => (following.current ? toEnd() : onScroll()));
    observer.observe(element);
    observer.observe(element.firstElementChild as Element);
    element.addEventListener("scroll", onScroll, { passive: true });
    element.addEventListener("click", onClick);
    return () => {
      observer.disconnect();
      element.removeEventListener("scroll", onScroll);
      element.removeEventListener("click", onClick);
    };
  }, [toEnd]);

  useLayoutEffect(() => {
    const element = scroller.current;
    if (element && firstKey < 0) element.scrollTop = element.scrollHeight - last.current.toEnd;
  }, [firstKey]);

  return { scroller, atEnd, toEnd };
}
