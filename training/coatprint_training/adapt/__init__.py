"""`coatprint-train adapt`: better models from what a box has stored, with no labels."""
