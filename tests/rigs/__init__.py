"""The five ways to run Forewarn in a test, one to a module or package."""
