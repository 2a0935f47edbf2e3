"""robustnas"""
