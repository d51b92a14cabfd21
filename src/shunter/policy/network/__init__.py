"""What jobs cost each other on a fabric, and the places and routes that follow from it."""
