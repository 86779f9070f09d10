"""One live view of, and one control point for, all your batch clusters."""
